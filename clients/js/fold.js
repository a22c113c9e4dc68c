// Fold events into messages, the way Anthropic's SDK builds them. The server's fold is the same logic,
// and both must pass tests/vectors/fold.json.

/** @typedef {{type: string, [field: string]: any}} StreamEvent */
/** @typedef {{type: string, [field: string]: any}} Block */
/** @typedef {{content: Block[], [field: string]: any}} Message */

const TOOL_CALLS = ["tool_use", "server_tool_use", "mcp_tool_use"];
const STOP_FIELDS = ["stop_reason", "stop_sequence", "stop_details"];

/** @param {Record<string, any>} source @param {string[]} names */
function without(source, ...names) {
  return Object.fromEntries(Object.entries(source).filter(([name]) => !names.includes(name)));
}

/** @param {Block} block */
function takesInput(block) {
  return TOOL_CALLS.includes(block.type) || "input" in block;
}

class Draft {
  /** @param {Message} message */
  constructor(message) {
    /** @type {Record<string, any>} */
    this.fields = { ...message };
    /** @type {Map<number, Block>} */
    this.blocks = new Map((message.content ?? []).map((block, index) => [index, { ...block }]));
    /** Each call as it was before its stop, since a gateway may send more input afterwards. @type {WeakMap<Block, Block>} */
    this.beforeStop = new WeakMap();
  }

  /** @param {number} index @param {Block} start */
  start(index, start) {
    // A tool call is unusable until its input has been parsed.
    this.blocks.set(index, takesInput(start) ? { ...start, incomplete: true, partial_json: "" } : { ...start });
    if (this.fields.incomplete_content?.length) this.fields.incomplete_content = [];
    if (start.type === "fallback" && start.to?.model) this.fields.model = start.to.model;
  }

  /** @param {Block} block @param {StreamEvent} delta */
  add(block, delta) {
    const kind = `${block.type} ${delta.type}`;
    if (kind === "text text_delta") block.text = (block.text ?? "") + delta.text;
    else if (kind === "text citations_delta") block.citations = [...(block.citations ?? []), delta.citation];
    else if (kind === "thinking thinking_delta") block.thinking = (block.thinking ?? "") + delta.thinking;
    else if (kind === "thinking signature_delta") block.signature = delta.signature;
    else if (kind === "compaction compaction_delta") Object.assign(block, without(delta, "type"));
    else if (delta.type === "input_json_delta") this.addInput(block, delta.partial_json);
  }

  /** @param {Block} block @param {string} piece */
  addInput(block, piece) {
    if (!takesInput(block)) return;
    const stopped = this.beforeStop.has(block) || !block.incomplete;
    if (stopped) Object.assign(block, { incomplete: true, partial_json: "" }, this.beforeStop.get(block));
    block.partial_json += piece;
    if (stopped) this.close(block);
  }

  /** @param {Block} block */
  close(block) {
    if (!block.incomplete) return;
    this.beforeStop.set(block, { ...block });
    try {
      if (block.partial_json) block.input = JSON.parse(block.partial_json);
    } catch {
      return;
    }
    delete block.incomplete;
    delete block.partial_json;
  }

  /** @param {number} index @param {Block} block */
  takeBack(index, block) {
    this.blocks.delete(index);
    const isCall = TOOL_CALLS.includes(block.type);
    const kept = isCall ? { ...without(block, "id", "input", "incomplete"), tool_use_id: block.id } : block;
    const listed = isCall || block.type === "text" || block.type === "thinking";
    const item = { ...without(kept, "signature"), type: `incomplete_${block.type}` };
    this.fields.incomplete_content = listed ? [item] : [];
  }

  /** @param {StreamEvent} event */
  update(event) {
    const changes = Object.entries(without({ ...event, ...event.delta }, "type", "content", "delta", "usage"));
    const counts = Object.entries(event.usage ?? {}).filter(([, value]) => value !== null);
    const changed = changes.filter(([name, value]) => value !== null || STOP_FIELDS.includes(name));
    this.fields = { ...this.fields, ...Object.fromEntries(changed) };
    if (counts.length) this.fields.usage = { ...this.fields.usage, ...Object.fromEntries(counts) };
  }

  /** @returns {Message} */
  build() {
    const ordered = [...this.blocks].sort(([a], [b]) => a - b);
    return { ...this.fields, content: ordered.map(([, block]) => ({ ...block })) };
  }
}

/** The messages that a viewer holds: one a turn, honouring resets. */
export class Fold {
  /** @type {Draft[]} */
  #drafts = [];

  /** @param {StreamEvent} event */
  apply(event) {
    const draft = this.#drafts.at(-1);
    const block = draft?.blocks.get(event.index);
    if (event.type === "message_start") this.#drafts.push(new Draft(event.message));
    else if (event.type === "generation.reset") this.#drafts.splice(event.keep);
    else if (event.type === "content_block_start") draft?.start(event.index, event.content_block);
    else if (event.type === "message_delta") draft?.update(event);
    else if (!draft || !block) return;
    else if (event.type === "content_block_delta") draft.add(block, event.delta);
    else if (event.type === "content_block_stop" && event.incomplete) draft.takeBack(event.index, block);
    else if (event.type === "content_block_stop") draft.close(block);
  }

  /** How many messages there are. */
  get length() {
    return this.#drafts.length;
  }

  /** @returns {Message[]} */
  get messages() {
    return this.#drafts.map((draft) => draft.build());
  }

  /** @returns {string} */
  get text() {
    // Adding strings links them without copying, so asking at every frame stays cheap.
    const blocks = this.messages.flatMap((message) => message.content);
    return blocks.reduce((text, block) => (block.type === "text" ? text + block.text : text), "");
  }
}
