// One socket to one broadcaster, shared by many subscriptions. It reconnects for as long as any is open.

import { backoffMs } from "./backoff.js";

/** @typedef {{id?: string, conversation?: string}} Subject */
/** @typedef {"connecting" | "open" | "reconnecting" | "closed"} ConnectionState */
/**
 * @typedef {object} Listener
 * @property {() => void} opened The socket is ready for this subject to be subscribed.
 * @property {(message: any) => void} received
 * @property {(state: ConnectionState) => void} stateChanged
 * @property {(reason: string) => void} refused The server has said not to come back.
 */

const PING_AFTER_MS = 10_000;
const DEAD_AFTER_MS = 5_000;
const DO_NOT_RECONNECT = 1008;

/** @param {Subject} subject */
export function keyOf({ id, conversation }) {
  return conversation === undefined ? `id ${id}` : `conversation ${conversation}`;
}

/** @type {Map<string, Connection[]>} */
const connections = new Map();

/**
 * A socket has one subscription to a subject, with one token. So a second token for it gets a second socket.
 *
 * @param {string} url @param {string} key @param {typeof WebSocket} Socket
 */
export function connectionFor(url, key, Socket) {
  const known = connections.get(url) ?? [];
  const free = known.find((connection) => !connection.has(key));
  if (free) return free;
  const added = new Connection(url, Socket);
  connections.set(url, [...known, added]);
  return added;
}

export class Connection {
  /** @type {ConnectionState} */
  state = "closed";
  #url;
  #WebSocket;
  /** @type {WebSocket | null} */
  #socket = null;
  /** @type {Map<string, Listener>} */
  #listeners = new Map();
  /** For each ping in flight, the subject that was unsubscribed just before it. @type {(string | null)[]} */
  #pings = [];
  #failures = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {string} url @param {typeof WebSocket} Socket */
  constructor(url, Socket) {
    this.#url = url;
    this.#WebSocket = Socket;
  }

  /** @param {string} key */
  has(key) {
    return this.#listeners.has(key);
  }

  /** @param {string} key @param {Listener} listener */
  add(key, listener) {
    this.#listeners.set(key, listener);
    if (this.state === "closed") this.#open("connecting");
    else if (this.isReadyFor(key)) listener.opened();
  }

  /** @param {Subject} subject */
  remove(subject) {
    this.#listeners.delete(keyOf(subject));
    if (!this.#listeners.size) {
      this.#discardSocket();
      this.state = "closed";
    } else if (this.state === "open") {
      // Frames may be on their way. A new subscription to this subject must not take them for its own.
      this.send({ type: "unsubscribe", ...subject });
      this.#ping(keyOf(subject));
    }
  }

  /** @param {string} key */
  isReadyFor(key) {
    return this.state === "open" && !this.#pings.includes(key);
  }

  /** @param {object} message */
  send(message) {
    if (this.state === "open") this.#socket?.send(JSON.stringify(message));
  }

  /** Give the socket up, and open another after a random, growing pause. */
  reconnect() {
    if (this.state === "closed") return;
    this.#discardSocket();
    this.#after(backoffMs(this.#failures++), () => this.#open("reconnecting"));
    this.#setState("reconnecting");
  }

  /** @param {ConnectionState} state */
  #open(state) {
    const socket = (this.#socket = new this.#WebSocket(this.#url));
    this.#after(PING_AFTER_MS, () => this.reconnect());
    socket.onerror = () => {}; // a close always follows
    socket.onopen = () => {
      this.#heard();
      this.#setState("open");
      for (const listener of [...this.#listeners.values()]) listener.opened();
    };
    socket.onmessage = ({ data }) => {
      this.#failures = 0;
      this.#heard();
      this.#route(JSON.parse(data));
    };
    socket.onclose = ({ code, reason }) => {
      if (code !== DO_NOT_RECONNECT) return this.reconnect();
      for (const listener of [...this.#listeners.values()]) listener.refused(reason);
    };
    this.#setState(state);
  }

  /** @param {any} message */
  #route(message) {
    if (message.type === "pong") {
      const key = this.#pings.shift();
      if (key && this.isReadyFor(key)) this.#listeners.get(key)?.opened();
    } else if (message.request === "cancel") {
      // A refused cancel may name a generation that was asked for through its conversation.
      for (const listener of [...this.#listeners.values()]) listener.received(message);
    } else if (this.isReadyFor(keyOf(message))) {
      this.#listeners.get(keyOf(message))?.received(message);
    }
  }

  // Browsers hide protocol pings, and take minutes to notice a dead connection by themselves.
  #heard() {
    this.#after(PING_AFTER_MS, () => {
      this.#ping(null);
      this.#after(DEAD_AFTER_MS, () => this.reconnect());
    });
  }

  /** @param {string | null} key */
  #ping(key) {
    this.#pings.push(key);
    this.send({ type: "ping" });
  }

  /** @param {number} ms @param {() => void} act */
  #after(ms, act) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(act, ms);
  }

  #discardSocket() {
    clearTimeout(this.#timer);
    this.#pings = [];
    if (!this.#socket) return;
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }

  /** @param {ConnectionState} state */
  #setState(state) {
    if (state === this.state) return;
    this.state = state;
    for (const listener of [...this.#listeners.values()]) listener.stateChanged(state);
  }
}
