export type StreamEvent = {
    type: string;
    [field: string]: any;
};
export type Block = {
    type: string;
    [field: string]: any;
};
export type Message = {
    content: Block[];
    [field: string]: any;
};
/** The messages that a viewer holds: one a turn, honouring resets. */
export declare class Fold {
    #private;
    /** @param {StreamEvent} event */
    apply(event: StreamEvent): void;
    /** How many messages there are. */
    get length(): number;
    /** @returns {Message[]} */
    get messages(): Message[];
    /** @returns {string} */
    get text(): string;
}
