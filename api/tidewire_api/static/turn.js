// One question and its answer on the page, built up from the generation's events.

import { Typewriter } from "./typewriter.js";

const STATUS_NOTES = { queued: "Queued…", in_progress: "Writing…", cancelled: "Stopped." };

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function folded(title, className) {
  const details = element("details", "");
  details.append(element("summary", "", title), element("div", className));
  return details;
}

export class Turn {
  element = element("article", "turn");
  #question = element("p", "question");
  #answer = element("div", "answer");
  #note = element("span", "note");
  #again = element("button", "again owner", "Try again");
  #blocks = new Map();
  #calls = new Map();
  #simulated = false;

  constructor(onRetry) {
    const footer = element("footer", "");
    this.#note.role = "status";
    this.#again.onclick = onRetry;
    this.#again.hidden = true;
    footer.append(this.#note, this.#again);
    this.element.append(this.#question, this.#answer, footer);
  }

  update(generation, events) {
    for (const event of events) this.#apply(event);
    if (generation.ended) for (const { typewriter } of this.#blocks.values()) typewriter.finish();
    this.element.dataset.status = generation.status;
    this.#answer.ariaBusy = String(!generation.ended);
    this.#again.hidden = !generation.ended || generation.status === "completed";
    const { retrying, error, status } = generation;
    const notes = [
      retrying ? `Trying again: ${retrying.error.message}` : (error?.message ?? STATUS_NOTES[status]),
      this.#simulated && "Simulated answer",
    ];
    const note = notes.filter(Boolean).join(" · ");
    if (note !== this.#note.textContent) this.#note.textContent = note;
  }

  #apply(event) {
    switch (event.type) {
      case "generation.queued":
        this.#question.textContent = event.display?.question ?? "";
        break;
      case "generation.reset":
        for (const message of [...this.#answer.children].slice(event.keep)) message.remove();
        break;
      case "message_start":
        for (const { typewriter } of this.#blocks.values()) typewriter.finish();
        this.#blocks.clear();
        this.#simulated = String(event.message.id).startsWith("msg_sim");
        this.#answer.append(element("div", "message"));
        event.message.content?.forEach((block, index) => this.#start(index, block));
        break;
      case "content_block_start":
        this.#start(event.index, event.content_block);
        break;
      case "content_block_delta": {
        const { text, thinking, partial_json } = event.delta;
        this.#blocks.get(event.index)?.typewriter.add(text ?? thinking ?? partial_json ?? "");
        break;
      }
      case "content_block_stop":
        if (event.incomplete) this.#blocks.get(event.index)?.view.remove();
        if (event.incomplete) this.#blocks.delete(event.index);
        break;
      case "generation.tool": {
        const view = this.#calls.get(event.tool_use_id);
        if (view) view.dataset.state = event.state;
        if (view) view.firstChild.textContent = event.label;
      }
    }
  }

  #start(index, block) {
    let view;
    if (block.type === "text") view = element("div", "text");
    else if (block.type === "thinking") view = Object.assign(folded("Thinking", "thought"), { open: true });
    else if ("input" in block) this.#calls.set(block.id, (view = folded(`Tool call: ${block.name}`, "input")));
    else return;
    const typewriter = new Typewriter(view.lastChild ?? view);
    typewriter.add(block.text ?? block.thinking ?? "");
    this.#blocks.set(index, { view, typewriter });
    this.#answer.lastChild.append(view);
  }
}
