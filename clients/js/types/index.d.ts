import { Subscription } from "./subscription.js";
export { TidewireError } from "./api.js";
export { Fold } from "./fold.js";
export { Subscription };
export type Generation = import("./generation.js").Generation;
export type PendingCall = import("./generation.js").PendingCall;
export type WatchOptions = import("./subscription.js").WatchOptions;
/**
 * Watch a generation or a conversation.
 *
 * @param {string} wsUrl The `ws_url` from a create or from `POST /v1/tokens`.
 * @param {WatchOptions} [options]
 */
export declare function watch(wsUrl: string, options?: WatchOptions): Subscription;
