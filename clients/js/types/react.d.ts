export type Subscription = import("./index.js").Subscription;
export type Snapshot = {
    generations: import("./generation.js").Generation[];
    state: import("./connection.js").ConnectionState;
    error: import("./generation.js").ErrorDetail | null;
    loading: boolean;
    hasMore: boolean;
};
/**
 * Watch a generation or a conversation, and render again at each frame.
 *
 * @param {string | null | undefined} wsUrl
 * @param {{getToken?: () => Promise<string>, transcript?: boolean}} [options]
 */
export declare function useTidewire(wsUrl: string | null | undefined, { getToken, transcript }?: {
    getToken?: () => Promise<string>;
    transcript?: boolean;
}): {
    /** @param {unknown} [which] */
    cancel(which?: unknown): void;
    loadEarlier: () => Promise<void>;
    /** @type {Subscription["approve"]} */
    approve: Subscription["approve"];
    /** @type {Subscription["deny"]} */
    deny: Subscription["deny"];
    /** @type {Subscription["answer"]} */
    answer: Subscription["answer"];
    generation: import("./generation.js").Generation | undefined;
    generations: import("./generation.js").Generation[];
    text: string;
    pendingCalls: import("./generation.js").PendingCall[];
    state: import("./connection.js").ConnectionState;
    error: import("./generation.js").ErrorDetail | null;
    loading: boolean;
    hasMore: boolean;
};
