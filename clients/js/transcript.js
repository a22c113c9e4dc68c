// A conversation's current branch, as the API lists it. Only the server decides which turns are on the branch.

import { GenerationBuilder } from "./generation.js";

/** @typedef {{createdAt: string, generation: import("./generation.js").Generation}} Turn */
/** @typedef {{turns: Turn[], hasMore: boolean}} Page */

export class Transcript {
  /** Oldest first. @type {Turn[]} */
  turns = [];
  hasMore = false;
  loaded = false;
  /** Reads take turns, so that a page is never joined to a branch that has since changed. */
  #reading = Promise.resolve();
  /** A refresh that has yet to begin. It serves everyone who asks meanwhile. @type {Promise<void> | null} */
  #nextRefresh = null;
  /** The streamed generations that a refresh has been made for. @type {Set<string>} */
  #sought = new Set();
  #api;
  #path;

  /** @param {import("./api.js").Api} api @param {string} conversation */
  constructor(api, conversation) {
    this.#api = api;
    this.#path = `conversations/${encodeURIComponent(conversation)}`;
  }

  /** Read the newest turns again. */
  refresh() {
    return (this.#nextRefresh ??= this.#inTurn(async () => {
      this.#nextRefresh = null;
      let { turns, hasMore } = await this.#fetchPage();
      while (hasMore && this.#leavesGap(turns[0])) {
        const earlier = await this.#fetchPage(turns[0]);
        [turns, hasMore] = [[...earlier.turns, ...turns], earlier.hasMore];
      }
      const joint = hasMore ? this.#indexOf(turns[0].generation.id) : -1;
      if (joint > 0) this.turns = [...this.turns.slice(0, joint), ...turns];
      else Object.assign(this, { turns, hasMore });
      this.loaded = true;
    }));
  }

  /** Whether a generation's frame calls for a refresh, as it does if its announcement was lost. @param {string} id */
  async isMissing(id) {
    if (this.#sought.has(id)) return false;
    this.#sought.add(id);
    await this.#reading;
    return this.#indexOf(id) < 0;
  }

  loadEarlier() {
    return this.#inTurn(async () => {
      if (!this.hasMore) return;
      const { turns, hasMore } = await this.#fetchPage(this.turns[0]);
      Object.assign(this, { turns: [...turns, ...this.turns], hasMore });
    });
  }

  /** Whether turns that are already shown may lie before `oldest`, with unknown ones between. @param {Turn} oldest */
  #leavesGap(oldest) {
    return this.turns.length > 0 && this.#indexOf(oldest.generation.id) < 0 && oldest.createdAt > this.turns[0].createdAt;
  }

  /** @param {string} id */
  #indexOf(id) {
    return this.turns.findIndex(({ generation }) => generation.id === id);
  }

  /** @param {Turn} [before] @returns {Promise<Page>} */
  async #fetchPage(before) {
    const query = new URLSearchParams({ include: "events", ...(before && { before: before.generation.id }) });
    const { data, has_more } = await this.#api.call(`${this.#path}?${query}`);
    return { turns: data.map((/** @type {any} */ item) => this.#turnOf(item)), hasMore: has_more };
  }

  /** An ended turn stays the same object, so that a UI needn't draw it again. @param {any} item @returns {Turn} */
  #turnOf({ id, created_at, events }) {
    const known = this.turns[this.#indexOf(id)];
    return known?.generation.ended ? known : { createdAt: created_at, generation: new GenerationBuilder(id).add(events) };
  }

  /** @param {() => Promise<void>} read */
  #inTurn(read) {
    const done = this.#reading.then(read);
    this.#reading = done.catch(() => {});
    return done;
  }
}
