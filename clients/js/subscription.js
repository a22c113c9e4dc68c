// One watcher's hold on a feed. Nothing that it does or throws reaches the feed's other watchers.

import { Api, TidewireError } from "./api.js";
import { Transcript } from "./transcript.js";

/** @typedef {import("./generation.js").Generation} Generation */
/** @typedef {import("./generation.js").ErrorDetail} ErrorDetail */
/** @typedef {import("./connection.js").ConnectionState} ConnectionState */
/** @typedef {{generation: string, tool_use_id: string}} Call */
/**
 * @typedef {object} WatchOptions
 * @property {(generation: Generation, events: import("./fold.js").StreamEvent[]) => void} [onUpdate] After each frame.
 * @property {(generations: Generation[]) => void} [onChange] Whenever `generations` has changed.
 * @property {(state: ConnectionState) => void} [onState]
 * @property {(error: ErrorDetail) => void} [onError]
 * @property {() => Promise<string>} [getToken] Fetches a new token from your backend when one expires.
 * @property {boolean} [transcript] Load a conversation's earlier turns too. The token needs `can_list`.
 * @property {any} [WebSocket] The class to use where there is no global one.
 */

// With the pauses between them, these take about half a minute.
const ANSWER_TRIES = 9;

export class Subscription {
  /** Oldest first. There are several only in a conversation. @type {Generation[]} */
  generations = [];
  #closed = false;
  /** @type {Promise<ErrorDetail | undefined>} */
  #finished;
  /** @type {(error?: ErrorDetail) => void} */
  #finish = () => {};
  #feed;
  #api;
  #options;
  /** @type {Transcript | null} */
  #transcript;
  /** @type {import("./feed.js").Watcher} */
  #watcher;

  /** @param {import("./feed.js").Feed} feed @param {import("./address.js").Address} address @param {WatchOptions} options */
  constructor(feed, { apiUrl, subject }, options) {
    this.#feed = feed;
    this.#options = options;
    this.#api = new Api(apiUrl, feed);
    this.#transcript = options.transcript && subject.conversation ? new Transcript(this.#api, subject.conversation) : null;
    this.#finished = new Promise((resolve) => (this.#finish = resolve));
    this.#watcher = {
      updated: (generation, events) => this.#update(generation, events),
      changed: () => this.refresh(),
      stateChanged: (state) => this.#changeState(state),
      cancelRefused: (error) => notify(options.onError, error),
      ended: (error) => this.#end(error),
      getToken: options.getToken,
    };
    feed.join(this.#watcher);
    // The caller's callbacks may use the subscription, which they don't have until this has returned.
    queueMicrotask(() => this.#catchUp());
  }

  /** @returns {ConnectionState} */
  get state() {
    return this.#closed ? "closed" : this.#feed.state;
  }

  /** Whether the transcript's first page is still on its way. */
  get loading() {
    return !this.#closed && this.#transcript?.loaded === false;
  }

  /** Whether the transcript has turns before the first of `generations`. */
  get hasMore() {
    return this.#transcript?.hasMore ?? false;
  }

  /** Put the previous page of the transcript at the start of `generations`. */
  async loadEarlier() {
    await this.#transcript?.loadEarlier();
    this.#publish();
  }

  /** Read the transcript's newest turns again, as happens by itself at each new turn and reconnection. */
  async refresh() {
    await this.#transcript?.refresh().then(
      () => this.#publish(),
      (error) => this.#end(error),
    );
  }

  /** The latest generation, once the subscription is over. Rejects if an error ended it. */
  async done() {
    const error = await this.#finished;
    if (error) throw new TidewireError(error);
    return this.generations.at(-1);
  }

  /**
   * Stop whatever is live, for everyone. The token needs `can_cancel`.
   *
   * @param {unknown} [which] One generation's id, or a promise of it while your backend is still creating it.
   */
  cancel(which) {
    if (which instanceof Promise) which.then((id) => id && this.cancel(id), () => {});
    else if (typeof which !== "string") this.#feed.cancel();
    else if (this.#transcript && !this.#feed.generations.has(which)) this.#cancelQueued(which);
    else this.#feed.cancel(which);
  }

  /** Let a waiting call run. The token needs `can_respond`. @param {Call} call */
  approve(call) {
    return this.#respond(call, { approve: true });
  }

  /** Refuse a waiting call. The model is told the reason. @param {Call} call @param {string} [reason] */
  deny(call, reason) {
    return this.#respond(call, { approve: false, reason: reason || undefined });
  }

  /** Give the result of a client tool. @param {Call} call @param {unknown} result @param {{isError?: boolean}} [options] */
  answer(call, result, { isError = false } = {}) {
    return this.#respond(call, { result: result ?? "", is_error: isError });
  }

  /** Drop the socket, as a network fault would. */
  reconnect() {
    this.#feed.reconnect();
  }

  /** Stop watching. The generation goes on. */
  close() {
    this.#end();
  }

  /** @param {Call} call @param {object} body */
  async #respond({ generation, tool_use_id }, body) {
    await this.#api.call(`generations/${generation}/calls/${encodeURIComponent(tool_use_id)}`, body, ANSWER_TRIES);
  }

  /** The socket says nothing of a generation until those ahead of it have ended. @param {string} id */
  #cancelQueued(id) {
    this.#api.call(`generations/${id}/cancel`, {}).then(
      () => this.refresh(),
      (error) => notify(this.#options.onError, error),
    );
  }

  /** @param {ConnectionState} state */
  #changeState(state) {
    // The transcript is usually read once the socket has subscribed, but it needn't wait out an outage.
    if (state === "reconnecting" && this.loading) this.refresh();
    notify(this.#options.onState, state);
  }

  #catchUp() {
    if (this.#closed) return;
    this.#changeState(this.state);
    for (const generation of this.#feed.generations.values()) this.#update(generation, []);
    if (this.#feed.state === "open") this.refresh();
  }

  /** @param {Generation} generation @param {import("./fold.js").StreamEvent[]} events */
  #update(generation, events) {
    this.#transcript?.isMissing(generation.id).then((isMissing) => (isMissing ? this.refresh() : undefined));
    this.generations = this.#current();
    notify(this.#options.onUpdate, generation, events);
    this.#publish();
  }

  #publish() {
    if (this.#closed) return;
    this.generations = this.#current();
    notify(this.#options.onChange, this.generations);
  }

  /** The socket's copy of a turn is the fresher one, unless it is still replaying one that has ended. */
  #current() {
    const streamed = this.#feed.generations;
    if (!this.#transcript) return [...streamed.values()];
    return this.#transcript.turns.map(({ generation: listed }) => {
      const live = streamed.get(listed.id);
      return live && (live.ended || !listed.ended) ? live : listed;
    });
  }

  /** @param {ErrorDetail} [error] */
  #end(error) {
    if (this.#closed) return;
    this.#closed = true;
    this.#feed.leave(this.#watcher);
    this.#finish(error);
    if (error) notify(this.#options.onError, error);
    notify(this.#options.onState, "closed");
  }
}

/** @template {any[]} Values @param {((...values: Values) => void) | undefined} callback @param {Values} values */
function notify(callback, ...values) {
  try {
    callback?.(...values);
  } catch (error) {
    console.error(error);
  }
}
