// One subject on a connection: its token, its cursor and what has been folded. Watchers of it share one.

import { keyOf } from "./connection.js";
import { Generation } from "./generation.js";

/**
 * @typedef {object} Handlers
 * @property {(generation: Generation, events: import("./fold.js").StreamEvent[]) => void} [onUpdate]
 * @property {(state: import("./connection.js").ConnectionState) => void} [onState]
 * @property {(error: import("./generation.js").ErrorDetail) => void} [onError]
 * @property {() => Promise<string>} [getToken] Fetches a new token from your backend when one expires.
 */

const TOKEN_TRIES = 5;

export class Feed {
  /** @type {Generation[]} */
  generations = [];
  /** @type {Set<Handlers>} */
  watchers = new Set();
  /** @type {import("./generation.js").ErrorDetail | null} */
  error = null;
  closed = false;
  /** @type {Promise<void>} */
  finished;
  #finish = () => {};
  /** @type {string | undefined} */
  #cursor;
  /** @type {Set<Generation>} */
  #cancelling = new Set();
  #tokenTries = 0;
  #subject;
  #token;

  /**
   * @param {import("./connection.js").Connection} connection
   * @param {{id?: string, conversation?: string}} subject
   * @param {string} token
   */
  constructor(connection, subject, token) {
    this.connection = connection;
    this.#subject = subject;
    this.#token = token;
    this.finished = new Promise((resolve) => (this.#finish = resolve));
  }

  /** @param {string} token */
  useToken(token) {
    this.#token = token;
    if (!this.closed && this.connection.isReadyFor(keyOf(this.#subject))) this.opened();
  }

  opened() {
    this.connection.send({ type: "subscribe", ...this.#subject, token: this.#token, after: this.#cursor });
  }

  /** Asked again after each reconnection, until the generation has ended. */
  cancel() {
    const id = this.#subject.id;
    if (id && !this.generations.length) this.generations = [new Generation(id)];
    const latest = this.generations.at(-1);
    if (latest) this.#cancelling.add(latest);
    if (this.#cursor) this.#sendCancels();
  }

  #sendCancels() {
    for (const generation of this.#cancelling) {
      if (generation.ended) this.#cancelling.delete(generation);
      else this.connection.send({ type: "cancel", id: generation.id });
    }
  }

  /** @param {any} message */
  received(message) {
    const generation = this.generations.find(({ id }) => id === message.id);
    if (message.type === "frame") {
      this.#take(generation, message);
    } else if (message.type === "subscribed") {
      this.#tokenTries = 0;
      this.#sendCancels();
    } else if (message.request === "cancel") {
      if (generation && this.#cancelling.delete(generation)) this.#tell("onError", message.error);
    } else if (message.error?.type === "authentication_error") {
      this.#refreshToken(message.error);
    } else if (message.id && message.conversation) {
      if (generation) this.#take(generation, { events: [{ type: "generation.failed", error: message.error }] });
    } else if (message.type === "error") {
      this.close(message.error);
    }
  }

  /** @param {Generation | undefined} generation @param {any} frame */
  #take(generation, frame) {
    if (!generation) this.generations = [...this.generations, (generation = new Generation(frame.id))];
    for (const event of frame.events) generation.apply(event);
    const first = !this.#cursor;
    this.#cursor = frame.cursor ?? this.#cursor;
    if (first) this.#sendCancels();
    if (generation.ended && this.#subject.id) this.close();
    this.#tell("onUpdate", generation, frame.events);
  }

  /** @param {import("./generation.js").ErrorDetail} error */
  async #refreshToken(error) {
    const getToken = [...this.watchers].find((watcher) => watcher.getToken)?.getToken;
    while (getToken && !this.closed && this.#tokenTries < TOKEN_TRIES) {
      await new Promise((resolve) => setTimeout(resolve, 500 * (2 ** this.#tokenTries++ - 1)));
      try {
        return this.useToken(await getToken());
      } catch {
        // The backend may be restarting too.
      }
    }
    this.close(error);
  }

  /** @param {import("./connection.js").ConnectionState} state */
  stateChanged(state) {
    this.#tell("onState", state);
  }

  /** @param {string} reason */
  refused(reason) {
    this.close({ type: "permission_error", message: reason });
  }

  /** @param {import("./generation.js").ErrorDetail} [error] */
  close(error) {
    if (this.closed) return;
    this.closed = true;
    this.error = error ?? null;
    this.connection.remove(this.#subject);
    this.#finish();
    if (error) this.#tell("onError", error);
    this.stateChanged("closed");
  }

  /** @param {"onUpdate" | "onState" | "onError"} name @param {any[]} values */
  #tell(name, ...values) {
    for (const watcher of [...this.watchers]) /** @type {Function | undefined} */ (watcher[name])?.(...values);
  }
}
