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
    /** Whether a generation's frame calls for a refresh, as it does if its announcement was lost. @param {string} id */
    isMissing(id: string): Promise<boolean>;
    loadEarlier(): Promise<void>;
}
