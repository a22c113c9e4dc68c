// The few HTTP calls that a viewer makes with its token. Each is safe to repeat.

import { backOff } from "./backoff.js";

const TIMEOUT_MS = 30_000;

export class TidewireError extends Error {
  /** @param {import("./generation.js").ErrorDetail} detail @param {number} [status] */
  constructor({ type, message }, status) {
    super(message);
    this.type = type;
    this.status = status;
  }
}

export class Api {
  #url;
  #feed;

  /** @param {string} url @param {import("./feed.js").Feed} feed It holds the token. */
  constructor(url, feed) {
    this.#url = url;
    this.#feed = feed;
  }

  /**
   * Make a call, and repeat it through an outage for as long as the feed is open.
   *
   * @param {string} path @param {object} [body] @param {number} [tries]
   * @returns {Promise<any>}
   */
  async call(path, body, tries = Infinity) {
    for (let failures = 0; ; failures++) {
      const token = this.#feed.token;
      const { status, reply } = await this.#send(path, body, token);
      if (status === 200) return reply;
      if (status === 401 && token === this.#feed.token) await this.#feed.renewToken(reply.error);
      const mayPass = status === 401 || status === 429 || status >= 500;
      if (!mayPass || failures + 1 >= tries || this.#feed.state === "closed") throw new TidewireError(reply.error, status);
      await backOff(failures);
    }
  }

  /** @param {string} path @param {object | undefined} body @param {string | null} token */
  async #send(path, body, token) {
    const request = {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    };
    try {
      const response = await fetch(`${this.#url}/v1/${path}`, request);
      return { status: response.status, reply: await response.json() };
    } catch {
      return { status: 503, reply: { error: { type: "unavailable_error", message: "Tidewire's API can't be reached." } } };
    }
  }
}
