import { Connection, keyOf } from "./connection.js";
import { Feed } from "./feed.js";

export { Fold } from "./fold.js";
export { Generation } from "./generation.js";

/** @typedef {import("./feed.js").Handlers & {WebSocket?: any}} WatchOptions */

/** @type {Map<string, Connection>} */
const connections = new Map();
/** @type {Map<string, Feed>} */
const feeds = new Map();

export class Subscription {
  #feed;
  #handlers;

  /** @param {Feed} feed @param {WatchOptions} handlers */
  constructor(feed, handlers) {
    this.#feed = feed;
    this.#handlers = handlers;
  }

  /** Oldest first. There are several only in a conversation. */
  get generations() {
    return this.#feed.generations;
  }

  /** @returns {import("./connection.js").ConnectionState} */
  get state() {
    return this.#feed.closed ? "closed" : this.#feed.connection.state;
  }

  /** The latest generation, once the subscription is over. Rejects if an error ended it. */
  async done() {
    await this.#feed.finished;
    const { error, generations } = this.#feed;
    if (error) throw Object.assign(new Error(error.message), { type: error.type });
    return generations.at(-1);
  }

  /** Stop the latest generation for everyone. The token needs `can_cancel`. */
  cancel() {
    this.#feed.cancel();
  }

  /** Drop the shared socket, as a network fault would. */
  reconnect() {
    this.#feed.connection.reconnect();
  }

  /** Stop watching. The generation goes on. */
  close() {
    this.#feed.watchers.delete(this.#handlers);
    if (!this.#feed.watchers.size) this.#feed.close();
  }
}

/**
 * Watch a generation or a conversation.
 *
 * @param {string} wsUrl The `ws_url` from a create or from `POST /v1/tokens`.
 * @param {WatchOptions} [options]
 */
export function watch(wsUrl, options = {}) {
  const { origin, pathname, searchParams } = new URL(wsUrl);
  const [id, conversation, token] = ["generation", "conversation", "token"].map((name) => searchParams.get(name));
  const subject = conversation ? { conversation } : id ? { id } : null;
  if (!token || !subject) throw new TypeError("Pass a ws_url that has a token, and a generation or a conversation.");

  const server = origin + pathname;
  const connection = connections.get(server) ?? new Connection(server, options.WebSocket ?? globalThis.WebSocket);
  connections.set(server, connection);
  const name = `${server} ${keyOf(subject)}`;
  const shared = feeds.get(name);
  const feed = shared && !shared.closed ? shared : new Feed(connection, subject, token);
  const handlers = { ...options };
  feed.watchers.add(handlers);
  if (feed === shared) {
    feed.useToken(token);
    queueMicrotask(() => feed.generations.forEach((generation) => handlers.onUpdate?.(generation, [])));
  } else {
    feeds.set(name, feed);
    feed.finished.then(() => feeds.get(name) === feed && feeds.delete(name));
    connection.add(keyOf(subject), feed);
  }
  return new Subscription(feed, handlers);
}
