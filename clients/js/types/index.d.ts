import { Feed } from "./feed.js";
export { Fold } from "./fold.js";
export { Generation } from "./generation.js";
export type WatchOptions = import("./feed.js").Handlers & {
    WebSocket?: any;
};
export declare class Subscription {
    #private;
    /** @param {Feed} feed @param {WatchOptions} handlers */
    constructor(feed: Feed, handlers: WatchOptions);
    /** Oldest first. There are several only in a conversation. */
    get generations(): import("./generation.js").Generation[];
    /** @returns {import("./connection.js").ConnectionState} */
    get state(): import("./connection.js").ConnectionState;
    /** The latest generation, once the subscription is over. Rejects if an error ended it. */
    done(): Promise<import("./generation.js").Generation | undefined>;
    /** Stop the latest generation for everyone. The token needs `can_cancel`. */
    cancel(): void;
    /** Drop the shared socket, as a network fault would. */
    reconnect(): void;
    /** Stop watching. The generation goes on. */
    close(): void;
}
/**
 * Watch a generation or a conversation.
 *
 * @param {string} wsUrl The `ws_url` from a create or from `POST /v1/tokens`.
 * @param {WatchOptions} [options]
 */
export declare function watch(wsUrl: string, options?: WatchOptions): Subscription;
