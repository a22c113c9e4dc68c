// The page's calls to the API. A real app makes these from its own backend, and never shows a browser its key.

export class Backend {
  #key;
  #dialog;

  constructor(key, dialog) {
    this.#key = key ?? sessionStorage.getItem("tidewire-key");
    this.#dialog = dialog;
  }

  async call(path, body) {
    for (;;) {
      this.#key ||= await this.#askForKey();
      const response = await fetch(`v1/${path}`, {
        method: body ? "POST" : "GET",
        headers: { authorization: `Bearer ${this.#key.replace(/[^!-~]/g, "")}`, "content-type": "application/json" },
        body: body && JSON.stringify(body),
      });
      const reply = await response.json();
      if (response.ok) return reply;
      if (response.status !== 401) throw new Error(reply.error.message);
      this.#key = null;
      this.#dialog.querySelector("h2").textContent = "That key wasn't accepted";
    }
  }

  /** The conversation's generations, oldest first; with `before`, only those older than it. */
  async generations(conversation, before) {
    const query = new URLSearchParams({ conversation, limit: 100, ...(before && { after: before }) });
    return (await this.call(`generations?${query}`)).data.reverse();
  }

  /** The turns so far, as the next request needs them. An answer that was tried again counts once. */
  async messages(conversation) {
    const generations = await this.generations(conversation);
    const replaced = new Set(generations.map(({ retry_of }) => retry_of));
    return generations
      .filter(({ id, display, history }) => !replaced.has(id) && display?.question && history.length)
      .flatMap(({ display, history }) => [{ role: "user", content: display.question }, ...history]);
  }

  async #askForKey() {
    this.#dialog.showModal();
    await new Promise((resolve) => this.#dialog.addEventListener("close", resolve, { once: true }));
    const key = this.#dialog.querySelector("input").value;
    sessionStorage.setItem("tidewire-key", key);
    return key;
  }
}
