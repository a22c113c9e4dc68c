import { parseAddress } from "./address.js";
import { Feed } from "./feed.js";
import { Subscription } from "./subscription.js";

export { TidewireError } from "./api.js";
export { Fold } from "./fold.js";
export { Subscription };

/** @typedef {import("./generation.js").Generation} Generation */
/** @typedef {import("./generation.js").PendingCall} PendingCall */
/** @typedef {import("./subscription.js").WatchOptions} WatchOptions */

/** @type {Map<string, Feed>} */
const feeds = new Map();

/**
 * Watch a generation or a conversation.
 *
 * @param {string} wsUrl The `ws_url` from a create or from `POST /v1/tokens`.
 * @param {WatchOptions} [options]
 */
export function watch(wsUrl, options = {}) {
  const address = parseAddress(wsUrl);
  if (!address.token && !options.getToken) throw new TypeError("This ws_url has no token, and there is no getToken.");
  if (options.transcript && !address.subject.conversation) throw new TypeError("Only a conversation has a transcript.");

  const Socket = options.WebSocket ?? globalThis.WebSocket;
  // With no token in the URL, each watcher's own may allow something different.
  if (!address.token) return new Subscription(new Feed(address, Socket), address, options);
  const feed = feeds.get(wsUrl) ?? new Feed(address, Socket, () => feeds.delete(wsUrl));
  feeds.set(wsUrl, feed);
  return new Subscription(feed, address, options);
}
