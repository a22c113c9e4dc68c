export type Turn = {
    createdAt: string;
    generation: import("./generation.js").Generation;
};
export type Page = {
    turns: Turn[];
    hasMore: boolean;
};
/** @typedef {{createdAt: string, generation: import("./generation.js").Generation}} Turn */
/** @typedef {{turns: Turn[], hasMore: boolean}} Page */
export declare class Transcript {
    #private;
    /** Oldest first. @type {Turn[]} */
    turns: Turn[];
    hasMore: boolean;
    loaded: boolean;
    /** @param {import("./api.js").Api} api @param {string} conversation */
    constructor(api: import("./api.js").Api, conversation: string);
    /** Read the newest turns again. */
    refresh(): Promise<void>;
    loadEarlier(): Promise<void>;
}
