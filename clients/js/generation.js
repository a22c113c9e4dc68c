import { Fold } from "./fold.js";

/** @typedef {{type: string, message: string}} ErrorDetail */
/** @typedef {{tool_use_id: string, name?: string, label: string, state: "running" | "done" | "error"}} ToolRun */

/** One generation, as far as its frames have arrived. */
export class Generation {
  #fold = new Fold();
  /** @type {"queued" | "in_progress" | "completed" | "failed" | "cancelled"} */
  status = "queued";
  /** What its creator attached for viewers. @type {any} */
  display = null;
  /** The calls that the worker runs. @type {ToolRun[]} */
  tools = [];
  /** Set while it waits to try again. @type {{attempt: number, delay_ms: number, error: ErrorDetail} | null} */
  retrying = null;
  /** @type {Record<string, any> | null} */
  usage = null;
  /** @type {string | null} */
  stopReason = null;
  /** @type {ErrorDetail | null} */
  error = null;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  get messages() {
    return this.#fold.messages;
  }

  get text() {
    return this.#fold.text;
  }

  get ended() {
    return this.status !== "queued" && this.status !== "in_progress";
  }

  /** @param {import("./fold.js").StreamEvent} event */
  apply(event) {
    this.#fold.apply(event);
    const { type, ...fields } = event;
    if (type !== "generation.reset" && type !== "content_block_stop") this.retrying = null;
    switch (type) {
      case "generation.queued":
        this.display = event.display;
        break;
      case "generation.started":
        this.status = "in_progress";
        break;
      case "generation.retrying":
        this.retrying = /** @type {any} */ (fields);
        break;
      case "generation.tool": {
        const at = this.tools.findIndex((tool) => tool.tool_use_id === event.tool_use_id);
        this.tools = [...this.tools];
        this.tools[at < 0 ? this.tools.length : at] = /** @type {any} */ (fields);
        break;
      }
      case "generation.completed":
      case "generation.failed":
      case "generation.cancelled":
        this.status = /** @type {any} */ (type.slice("generation.".length));
        this.usage = event.usage;
        this.stopReason = event.stop_reason ?? null;
        this.error = event.error ?? null;
    }
  }
}
