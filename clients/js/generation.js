import { Fold } from "./fold.js";

/** @typedef {{type: string, message: string}} ErrorDetail */
/**
 * @typedef {object} ToolRun
 * @property {string} tool_use_id
 * @property {string} [block_id] The id of its `tool_use` block, if that differs because upstream repeated an id.
 * @property {string} [name]
 * @property {string} label
 * @property {number} turn The index in `messages` of the message that made the call.
 * @property {"waiting" | "running" | "done" | "error" | "denied" | "interrupted"} state
 * @property {"approval" | "result"} [needs] What a waiting call waits for.
 * @property {any} [input] The input of a waiting call.
 */
/** @typedef {ToolRun & {generation: string}} PendingCall */
/** @typedef {{attempt: number, delay_ms: number, error: ErrorDetail}} Retry */
/**
 * A generation at one moment. Each update is a new object, and an old one never changes.
 *
 * @typedef {object} Generation
 * @property {string} id
 * @property {"queued" | "in_progress" | "requires_action" | "completed" | "failed" | "cancelled"} status
 * @property {boolean} ended
 * @property {string} text
 * @property {import("./fold.js").Message[]} messages
 * @property {any} display What its creator attached for viewers.
 * @property {ToolRun[]} tools The calls of the worker's tools and of client tools.
 * @property {PendingCall[]} pendingCalls The calls that can be answered now.
 * @property {Retry | null} retrying Set while it waits to try again.
 * @property {Record<string, any> | null} usage
 * @property {string | null} stopReason
 * @property {ErrorDetail | null} error
 */

/** Builds one generation from its events. */
export class GenerationBuilder {
  #fold = new Fold();
  /** @type {Omit<Generation, "text" | "messages" | "pendingCalls">} */
  #fields;

  /** @param {string} id */
  constructor(id) {
    const unknown = { display: null, retrying: null, usage: null, stopReason: null, error: null };
    this.#fields = { id, status: "queued", ended: false, tools: [], ...unknown };
  }

  /** @param {import("./fold.js").StreamEvent[]} events @returns {Generation} */
  add(events) {
    for (const event of events) this.#apply(event);
    const { id, status, tools } = this.#fields;
    const waiting = status === "requires_action" ? tools.filter(({ state }) => state === "waiting") : [];
    const pendingCalls = waiting.map((tool) => ({ ...tool, generation: id }));
    return { ...this.#fields, text: this.#fold.text, messages: this.#fold.messages, pendingCalls };
  }

  /** @param {import("./fold.js").StreamEvent} event */
  #apply(event) {
    this.#fold.apply(event);
    const fields = this.#fields;
    const { type, ...details } = event;
    if (type !== "generation.reset" && type !== "content_block_stop") fields.retrying = null;
    switch (type) {
      case "generation.queued":
        fields.display = event.display;
        break;
      case "generation.started":
        fields.status = "in_progress";
        break;
      case "generation.requires_action":
        fields.status = "requires_action";
        break;
      case "generation.retrying":
        fields.retrying = /** @type {Retry} */ (details);
        break;
      case "generation.reset":
        fields.tools = fields.tools.filter(({ turn }) => turn < event.keep);
        break;
      case "generation.tool":
        fields.tools = withTool(fields.tools, /** @type {ToolRun} */ ({ ...details, turn: this.#fold.length - 1 }));
        break;
      case "generation.completed":
      case "generation.failed":
      case "generation.cancelled":
        fields.status = /** @type {Generation["status"]} */ (type.slice("generation.".length));
        fields.ended = true;
        fields.usage = event.usage ?? null;
        fields.stopReason = event.stop_reason ?? null;
        fields.error = event.error ?? null;
        fields.tools = fields.tools.map(interruptIfOpen);
    }
  }
}

/** Some gateways use a call's id again in a later turn. @param {ToolRun[]} tools @param {ToolRun} tool */
function withTool(tools, tool) {
  const known = tools.find(({ tool_use_id, turn }) => tool_use_id === tool.tool_use_id && turn === tool.turn);
  return known ? tools.map((other) => (other === known ? tool : other)) : [...tools, tool];
}

/** @param {ToolRun} tool @returns {ToolRun} */
function interruptIfOpen(tool) {
  return tool.state === "running" || tool.state === "waiting" ? { ...tool, state: "interrupted" } : tool;
}
