export type Generation = import("./generation.js").Generation;
export type ErrorDetail = import("./generation.js").ErrorDetail;
export type ConnectionState = import("./connection.js").ConnectionState;
export type Call = {
    generation: string;
    tool_use_id: string;
};
export type WatchOptions = {
    /**
     * After each frame.
     */
    onUpdate?: (generation: Generation, events: import("./fold.js").StreamEvent[]) => void;
    /**
     * Whenever `generations` has changed.
     */
    onChange?: (generations: Generation[]) => void;
    onState?: (state: ConnectionState) => void;
    onError?: (error: ErrorDetail) => void;
    /**
     * Fetches a new token from your backend when one expires.
     */
    getToken?: () => Promise<string>;
    /**
     * Load a conversation's earlier turns too. The token needs `can_list`.
     */
    transcript?: boolean;
    /**
     * The class to use where there is no global one.
     */
    WebSocket?: any;
};
export declare class Subscription {
    #private;
    /** Oldest first. There are several only in a conversation. @type {Generation[]} */
    generations: Generation[];
    /** @param {import("./feed.js").Feed} feed @param {import("./address.js").Address} address @param {WatchOptions} options */
    constructor(feed: import("./feed.js").Feed, { apiUrl, subject }: import("./address.js").Address, options: WatchOptions);
    /** @returns {ConnectionState} */
    get state(): ConnectionState;
    /** Whether the transcript's first page is still on its way. */
    get loading(): boolean;
    /** Whether the transcript has turns before the first of `generations`. */
    get hasMore(): boolean;
    /** Put the previous page of the transcript at the start of `generations`. */
    loadEarlier(): Promise<void>;
    /** Read the transcript's newest turns again, as happens by itself at each new turn and reconnection. */
    refresh(): Promise<void>;
    /** The latest generation, once the subscription is over. Rejects if an error ended it. */
    done(): Promise<import("./generation.js").Generation | undefined>;
    /**
     * Stop whatever is live, for everyone. The token needs `can_cancel`.
     *
     * @param {unknown} [which] One generation's id, or a promise of it while your backend is still creating it.
     */
    cancel(which?: unknown): void;
    /** Let a waiting call run. The token needs `can_respond`. @param {Call} call */
    approve(call: Call): Promise<void>;
    /** Refuse a waiting call. The model is told the reason. @param {Call} call @param {string} [reason] */
    deny(call: Call, reason?: string): Promise<void>;
    /** Give the result of a client tool. @param {Call} call @param {unknown} result @param {{isError?: boolean}} [options] */
    answer(call: Call, result: unknown, { isError }?: {
        isError?: boolean;
    }): Promise<void>;
    /** Drop the socket, as a network fault would. */
    reconnect(): void;
    /** Stop watching. The generation goes on. */
    close(): void;
}
