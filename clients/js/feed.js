// One subscription on a socket: its token, its cursor and what has been folded. Watchers of one URL share it.

import { backOff } from "./backoff.js";
import { connectionFor, keyOf } from "./connection.js";
import { GenerationBuilder } from "./generation.js";

/** @typedef {import("./generation.js").Generation} Generation */
/** @typedef {import("./generation.js").ErrorDetail} ErrorDetail */
/** @typedef {import("./connection.js").ConnectionState} ConnectionState */
/**
 * @typedef {object} Watcher
 * @property {(generation: Generation, events: import("./fold.js").StreamEvent[]) => void} updated
 * @property {() => void} changed The conversation may have gained or lost a generation.
 * @property {(state: ConnectionState) => void} stateChanged
 * @property {(error: ErrorDetail) => void} cancelRefused
 * @property {(error?: ErrorDetail) => void} ended
 * @property {() => Promise<string>} [getToken]
 */

const GONE = { type: "not_found_error", message: "This generation has been deleted, or has expired." };

export class Feed {
  /** @type {Map<string, Generation>} */
  generations = new Map();
  /** It is "closed" only once the feed is over. @type {ConnectionState} */
  state = "connecting";
  /** @type {Set<Watcher>} */
  #watchers = new Set();
  /** Null while a new token is being fetched. @type {import("./connection.js").Connection | null} */
  #connection = null;
  #subscribed = false;
  /** @type {string | undefined} */
  #cursor;
  /** @type {Map<string, GenerationBuilder>} */
  #builders = new Map();
  /** The ids whose cancel is repeated after each reconnection, until they have ended. @type {Set<string>} */
  #cancelling = new Set();
  /** Cancelling a whole conversation is sent only once, since a repeat could stop a later answer. */
  #conversationCancel = /** @type {"none" | "wanted" | "sent"} */ ("none");
  #tokenFailures = 0;
  /** @type {Promise<void> | null} */
  #renewal = null;
  #address;
  #Socket;
  #onClose;

  /** @param {import("./address.js").Address} address @param {typeof WebSocket} Socket @param {() => void} [onClose] */
  constructor(address, Socket, onClose) {
    this.#address = address;
    this.#Socket = Socket;
    this.#onClose = onClose;
    this.token = address.token;
  }

  /** @param {Watcher} watcher */
  join(watcher) {
    const isFirst = !this.#connection && !this.#renewal;
    if (isFirst && this.token) this.#connect();
    this.#watchers.add(watcher);
    if (isFirst && !this.token) this.renewToken();
  }

  /** A feed with no watchers stays open until its cancels have been sent. @param {Watcher} watcher */
  leave(watcher) {
    this.#watchers.delete(watcher);
    const owesCancel = !this.#subscribed && (this.#cancelling.size > 0 || this.#conversationCancel === "wanted");
    if (!this.#watchers.size && !owesCancel) this.#close();
  }

  reconnect() {
    this.#connection?.reconnect();
  }

  /** Stop one generation, or with no id, whatever is live. @param {string} [id] */
  cancel(id = this.#address.subject.id) {
    const { id: watched = id } = this.#address.subject;
    if (id !== watched) return;
    const target = id ?? this.#unfinished()?.id;
    if (target) this.#cancelling.add(target);
    // A generation that has only just been created may be unknown here, so the server is asked to find it.
    if (!id && (this.#subscribed || !target)) this.#conversationCancel = "wanted";
    if (this.#subscribed) this.#sendCancels();
  }

  /** Get a new token from a watcher, however long that takes. If none can give one, end with `error`. @param {ErrorDetail} [error] */
  renewToken(error) {
    return (this.#renewal ??= this.#fetchToken(error).finally(() => (this.#renewal = null)));
  }

  opened() {
    const { subject } = this.#address;
    const extras = subject.conversation ? { announce: true, unfinished: this.#unfinished()?.id } : {};
    this.#connection?.send({ type: "subscribe", ...subject, token: this.token, after: this.#cursor, ...extras });
  }

  /** @param {any} message */
  received(message) {
    if (message.type === "frame") this.#takeFrame(message);
    else if (message.type === "subscribed") this.#begin(message);
    else if (message.type === "changed") this.#tell((watcher) => watcher.changed());
    else if (message.type === "error") this.#handleError(message);
  }

  /** @param {ConnectionState} state */
  stateChanged(state) {
    if (state !== "open") this.#subscribed = false;
    if (state === this.state) return;
    this.state = state;
    this.#tell((watcher) => watcher.stateChanged(state));
  }

  /** @param {string} reason */
  refused(reason) {
    this.renewToken({ type: "permission_error", message: reason });
  }

  #connect() {
    const key = keyOf(this.#address.subject);
    const connection = (this.#connection = connectionFor(this.#address.socketUrl, key, this.#Socket));
    connection.add(key, this);
    this.stateChanged(connection.state);
  }

  #disconnect() {
    this.#connection?.remove(this.#address.subject);
    this.#connection = null;
    this.#subscribed = false;
  }

  /** @param {{cursor?: string}} confirmation */
  #begin({ cursor }) {
    this.#subscribed = true;
    this.#tokenFailures = 0;
    this.#cursor = cursor ?? this.#cursor;
    this.#sendCancels();
    if (this.#watchers.size) this.#tell((watcher) => watcher.changed());
    else this.#close();
  }

  /** @param {{id: string, cursor: string, events: import("./fold.js").StreamEvent[]}} frame */
  #takeFrame({ id, cursor, events }) {
    this.#cursor = cursor;
    this.#update(id, events);
    if (this.#address.subject.id && this.generations.get(id)?.ended) this.#close();
  }

  /** @param {string} id @param {import("./fold.js").StreamEvent[]} events */
  #update(id, events) {
    const builder = this.#builders.get(id) ?? new GenerationBuilder(id);
    const generation = builder.add(events);
    this.#builders.set(id, builder);
    this.generations.set(id, generation);
    if (generation.ended) this.#cancelling.delete(id);
    this.#tell((watcher) => watcher.updated(generation, events));
  }

  /** @param {string | undefined} id */
  #lose(id) {
    if (id && this.generations.has(id)) this.#update(id, [{ type: "generation.failed", error: GONE }]);
  }

  /** @param {{error: ErrorDetail, request?: string, id?: string, conversation?: string}} message */
  #handleError({ error, request, id, conversation }) {
    if (request === "cancel") {
      const wasForConversation = this.#conversationCancel === "sent" && conversation === this.#address.subject.conversation;
      if (id ? this.#cancelling.delete(id) : wasForConversation) this.#tell((watcher) => watcher.cancelRefused(error));
    } else if (error.type === "authentication_error") {
      this.renewToken(error);
    } else if (id && conversation) {
      this.#lose(id);
      this.#tell((watcher) => watcher.changed());
    } else {
      if (error.type === "not_found_error") this.#lose(id);
      this.#close(error);
    }
  }

  #sendCancels() {
    for (const id of this.#cancelling) this.#connection?.send({ type: "cancel", id });
    if (this.#conversationCancel !== "wanted") return;
    this.#connection?.send({ type: "cancel", ...this.#address.subject });
    this.#conversationCancel = "sent";
  }

  /** @param {ErrorDetail} [error] */
  async #fetchToken(error) {
    // The server would soon close a socket that has no valid token, and tell it not to come back.
    this.#disconnect();
    while (this.state !== "closed") {
      const getToken = [...this.#watchers].find((watcher) => watcher.getToken)?.getToken;
      if (!getToken) return this.#close(error);
      if (error) this.stateChanged("reconnecting");
      if (this.#tokenFailures++) await backOff(this.#tokenFailures - 2);
      if (!this.#watchers.size) continue;
      const token = await Promise.resolve().then(getToken).catch(() => null);
      if (token && this.#watchers.size) {
        this.token = token;
        return this.#connect();
      }
    }
  }

  #unfinished() {
    return [...this.generations.values()].find(({ ended }) => !ended);
  }

  /** @param {ErrorDetail} [error] */
  #close(error) {
    if (this.state === "closed") return;
    this.#disconnect();
    this.state = "closed";
    this.#onClose?.();
    this.#tell((watcher) => watcher.ended(error));
  }

  /** @param {(watcher: Watcher) => void} tell */
  #tell(tell) {
    for (const watcher of [...this.#watchers]) tell(watcher);
  }
}
