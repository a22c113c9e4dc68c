// What the user can do to the conversation. Tidewire keeps the history, so each create holds one new message.

import { createBody } from "./options.js";

export class Chat {
  #backend;
  #subscription;
  #conversation;
  #dev;
  /** The newest create, as a promise of its id. Each waits for the one before, so messages keep their order. */
  #creating = Promise.resolve();

  constructor(backend, subscription, conversation, dev) {
    this.#backend = backend;
    this.#subscription = subscription;
    this.#conversation = conversation;
    this.#dev = dev;
  }

  send(question) {
    return this.#create(question, { follows: "latest", on_busy: "enqueue" });
  }

  /** An edit, or a new answer to the same question, is a branch from the turn before. */
  async replace(generation, question) {
    const position = () => this.#subscription.generations.findIndex(({ id }) => id === generation.id);
    if (position() === 0) await this.#subscription.loadEarlier();
    const follows = this.#subscription.generations[position() - 1]?.id;
    return this.#create(question, { follows, on_busy: "cancel_previous" });
  }

  /** Unlike a new answer, a retry doesn't run again the tools that have already run. */
  retry({ id }) {
    return this.#post(`v1/generations/${id}/retry`, {});
  }

  async remove({ id }) {
    await this.#backend.call("DELETE", `v1/generations/${id}`);
    this.#subscription.refresh();
  }

  /** Stop the answer that is being written, or else the one that has only just been asked for. */
  stop() {
    this.#subscription.cancel(this.#subscription.generations.find(({ ended }) => !ended)?.id ?? this.#creating);
  }

  async questionOf({ id, display }) {
    if (!display.shortened) return display.question;
    return (await this.#backend.call("GET", `v1/generations/${id}/request`)).messages.at(-1).content;
  }

  /** A token is told only the kind of a failure. The key can read upstream's own words. */
  async errorOf({ id }) {
    return (await this.#backend.call("GET", `v1/generations/${id}`)).error;
  }

  #create(question, place) {
    return this.#post("v1/generations", { ...createBody(question, this.#dev), conversation: this.#conversation, ...place });
  }

  #post(path, body) {
    const created = this.#creating.then(async () => (await this.#backend.call("POST", path, body)).id);
    this.#creating = created.catch(() => null);
    return created;
  }
}
