// An answer's blocks: text, thinking, tool calls and the cards that ask for approval.

import { button, element, setChildren, setText } from "./dom.js";
import { Prose } from "./prose.js";

const OUTCOMES = { waiting: "waiting", done: "done", error: "failed", denied: "denied", interrupted: "stopped" };

export class Answer {
  element = element("div", "answer");
  #views = new Map();
  #actions;

  constructor(actions) {
    this.#actions = actions;
  }

  update(generation) {
    const views = new Map();
    generation.messages.forEach((message, turn) => {
      const isFinished = generation.ended || Boolean(message.stop_reason);
      joinTexts(message.content).forEach((block, index) => {
        const key = `${turn} ${index} ${block.type}`;
        const known = this.#views.get(key);
        if (block.type === "text") {
          const text = block.text.trimEnd();
          const prose = known && text.startsWith(known.source) ? known : new Prose(this.#actions.toHtml);
          prose.extendTo(text, isFinished);
          views.set(key, prose);
        } else if (block.type === "thinking" && block.thinking) {
          views.set(key, showThinking(known, block, isFinished));
        } else if ("input" in block) {
          const tool = generation.tools.find((each) => each.turn === turn && (each.block_id ?? each.tool_use_id) === block.id);
          views.set(key, showCall(known, block, tool));
        }
      });
    });
    for (const call of generation.pendingCalls.filter(({ needs }) => needs === "approval")) {
      const key = `${call.turn} ${call.tool_use_id}`;
      views.set(key, this.#views.get(key) ?? approvalCard(call, this.#actions));
    }
    this.#views = views;
    setChildren(this.element, [...views.values()].map((view) => view.element));
    this.element.ariaBusy = String(generation.status === "in_progress");
  }
}

/** Citations split one passage into many blocks. */
function joinTexts(blocks) {
  const joined = [];
  for (const block of blocks) {
    if (block.type === "text" && joined.at(-1)?.type === "text") joined.push({ type: "text", text: joined.pop().text + block.text });
    else joined.push(block);
  }
  return joined;
}

function folded(className, isOpen) {
  const [title, body] = [element("summary", ""), element("div", className)];
  return { title, body, element: Object.assign(element("details", "", title, body), { open: isOpen }) };
}

function showThinking(known, block, isFinished) {
  const view = known ?? folded("thought", !isFinished);
  setText(view.title, "Thinking");
  setText(view.body, block.thinking);
  return view;
}

function showCall(known, block, tool) {
  const view = known ?? folded("input", false);
  const outcome = OUTCOMES[tool?.state];
  // A label such as "Checking…" loses its dots once the call isn't running.
  const label = outcome ? `${tool.label.replace(/…$/, "")}: ${outcome}` : tool?.label;
  view.element.dataset.state = tool?.state ?? "";
  setText(view.title, label ?? `Tool call: ${block.name}`);
  setText(view.body, `${block.name} ${block.partial_json ?? JSON.stringify(block.input, null, 2)}`);
  return view;
}

function approvalCard(call, { approve, deny }) {
  const reason = Object.assign(element("input", ""), { placeholder: "Why not? (optional)", ariaLabel: "Reason for denying" });
  const choices = [reason, button("Deny", "", () => deny(call, reason.value.trim())), button("Approve", "primary", () => approve(call))];
  const card = element(
    "section",
    "approval",
    element("p", "", "Claude asks to run ", element("strong", "", call.name), " with this input:"),
    element("div", "input", JSON.stringify(call.input, null, 2)),
    element("div", "choices owner", ...choices),
  );
  return { element: Object.assign(card, { ariaLabel: "Approval needed" }) };
}
