export type ErrorDetail = {
    type: string;
    message: string;
};
export type ToolRun = {
    tool_use_id: string;
    name?: string;
    label: string;
    state: "running" | "done" | "error";
};
/** @typedef {{type: string, message: string}} ErrorDetail */
/** @typedef {{tool_use_id: string, name?: string, label: string, state: "running" | "done" | "error"}} ToolRun */
/** One generation, as far as its frames have arrived. */
export declare class Generation {
    #private;
    id: string;
    /** @type {"queued" | "in_progress" | "completed" | "failed" | "cancelled"} */
    status: "queued" | "in_progress" | "completed" | "failed" | "cancelled";
    /** What its creator attached for viewers. @type {any} */
    display: any;
    /** The calls that the worker runs. @type {ToolRun[]} */
    tools: ToolRun[];
    /** Set while it waits to try again. @type {{attempt: number, delay_ms: number, error: ErrorDetail} | null} */
    retrying: {
        attempt: number;
        delay_ms: number;
        error: ErrorDetail;
    } | null;
    /** @type {Record<string, any> | null} */
    usage: Record<string, any> | null;
    /** @type {string | null} */
    stopReason: string | null;
    /** @type {ErrorDetail | null} */
    error: ErrorDetail | null;
    /** @param {string} id */
    constructor(id: string);
    get messages(): import("./fold.js").Message[];
    get text(): string;
    get ended(): boolean;
    /** @param {import("./fold.js").StreamEvent} event */
    apply(event: import("./fold.js").StreamEvent): void;
}
