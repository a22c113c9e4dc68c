export type ErrorDetail = {
    type: string;
    message: string;
};
export type ToolRun = {
    tool_use_id: string;
    /**
     * The id of its `tool_use` block, if that differs because upstream repeated an id.
     */
    block_id?: string;
    name?: string;
    label: string;
    /**
     * The index in `messages` of the message that made the call.
     */
    turn: number;
    state: "waiting" | "running" | "done" | "error" | "denied" | "interrupted";
    /**
     * What a waiting call waits for.
     */
    needs?: "approval" | "result";
    /**
     * The input of a waiting call.
     */
    input?: any;
};
export type PendingCall = ToolRun & {
    generation: string;
};
export type Retry = {
    attempt: number;
    delay_ms: number;
    error: ErrorDetail;
};
export type Generation = {
    id: string;
    status: "queued" | "in_progress" | "requires_action" | "completed" | "failed" | "cancelled";
    ended: boolean;
    text: string;
    messages: import("./fold.js").Message[];
    /**
     * What its creator attached for viewers.
     */
    display: any;
    /**
     * The calls of the worker's tools and of client tools.
     */
    tools: ToolRun[];
    /**
     * The calls that can be answered now.
     */
    pendingCalls: PendingCall[];
    /**
     * Set while it waits to try again.
     */
    retrying: Retry | null;
    usage: Record<string, any> | null;
    stopReason: string | null;
    error: ErrorDetail | null;
};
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
export declare class GenerationBuilder {
    #private;
    /** @param {string} id */
    constructor(id: string);
    /** @param {import("./fold.js").StreamEvent[]} events @returns {Generation} */
    add(events: import("./fold.js").StreamEvent[]): Generation;
}
