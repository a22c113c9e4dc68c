// The page's calls to the API. A real app makes these from its own backend, and never shows a browser its key.

import { byId } from "./dom.js";
import { setProblem } from "./problems.js";

const CHECK_EVERY_MS = 1000;
const AWAY = "Tidewire's API isn't answering. The page keeps trying, and nothing you have typed is lost.";

let outage = null;

/** Show that the API is away, until it is ready again. */
function waitForApi() {
  return (outage ??= (async () => {
    setProblem("api", AWAY);
    do await new Promise((resolve) => setTimeout(resolve, CHECK_EVERY_MS));
    while (!(await fetch("readyz").then(({ ok }) => ok, () => false)));
    setProblem("api", null);
    outage = null;
  })());
}

/** The API's reply, or null if there was none: a proxy's own error page doesn't count. */
async function exchange(path, request) {
  try {
    const response = await fetch(path, request);
    return { status: response.status, reply: response.status === 204 ? {} : await response.json() };
  } catch {
    return null;
  }
}

/** A guest is never given the key of `tidewire dev`. */
export async function fetchSettings(isGuest) {
  for (;;) {
    const { status, reply } = (await exchange(`playground.json${isGuest ? "?guest=true" : ""}`)) ?? {};
    if (status === 200) return reply;
    if (status < 500) throw new Error(reply.error.message);
    await waitForApi();
  }
}

export class Backend {
  #secret;
  #isGuest;
  #asking = null;

  /** `secret` is an API key if the page knows one, or a guest's token. */
  constructor(secret, isGuest) {
    this.#secret = secret ?? sessionStorage.getItem("tidewire-key");
    this.#isGuest = isGuest;
  }

  async call(method, path, body) {
    for (;;) {
      const secret = (this.#secret ||= await (this.#asking ??= this.#askForKey()));
      const headers = { authorization: `Bearer ${secret}`, "content-type": "application/json" };
      const answer = await exchange(path, { method, headers, body: body && JSON.stringify(body) });
      if (!answer || answer.reply.error?.type === "unavailable_error") {
        waitForApi();
        throw Object.assign(new Error(answer?.reply.error.message ?? AWAY), { isShown: !answer });
      }
      if (answer.status < 400) return answer.reply;
      if (answer.status !== 401 || this.#isGuest) throw new Error(answer.reply.error.message);
      if (secret === this.#secret) this.#giveUpKey();
    }
  }

  /** People paste `tenant:key`, as the setting has it. A key may hold a colon too, so it was tried whole first. */
  #giveUpKey() {
    const colon = this.#secret.indexOf(":");
    this.#secret = colon < 0 ? "" : this.#secret.slice(colon + 1);
    sessionStorage.setItem("tidewire-key", this.#secret);
    byId("key-title").textContent = "That key wasn't accepted";
  }

  async #askForKey() {
    let key = "";
    while (!key) {
      byId("key-dialog").showModal();
      await new Promise((resolve) => byId("key-dialog").addEventListener("close", resolve, { once: true }));
      key = byId("key").value.replace(/[^!-~]/g, "");
    }
    byId("key").value = "";
    sessionStorage.setItem("tidewire-key", key);
    this.#asking = null;
    return key;
  }
}
