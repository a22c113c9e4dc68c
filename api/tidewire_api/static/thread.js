// The scrolling list of turns. It stays at the newest words until the reader scrolls away from them.

import { byId, setChildren } from "./dom.js";
import { Incidents } from "./notes.js";
import { Turn } from "./turn.js";

const NEAR_END_PX = 40;

export class Thread {
  #scroller = byId("scroller");
  #turns = new Map();
  /** A generation's frames can come before the transcript lists it. */
  #incidents = new Map();
  #following = true;
  #actions;

  constructor(actions) {
    this.#actions = actions;
    let lastTop = 0;
    this.#scroller.onscroll = () => {
      const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
      this.#following = scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (this.#following && scrollTop >= lastTop);
      lastTop = scrollTop;
    };
    const resizes = new ResizeObserver(() => {
      if (this.#following && !document.activeElement.closest(".editor")) this.follow();
    });
    resizes.observe(byId("turns"));
    resizes.observe(this.#scroller);
    // A silence brings no frame, so only a timer can notice it.
    setInterval(() => this.#turns.forEach((turn) => turn.element.dataset.status === "in_progress" && turn.showNotes()), 250);
  }

  follow() {
    this.#following = true;
    this.#scroller.scrollTo(0, this.#scroller.scrollHeight);
  }

  record(generation, events) {
    this.#incidentsOf(generation.id).record(events);
  }

  socketLost() {
    this.#incidents.forEach((incidents) => incidents.stopListening());
  }

  show(generations) {
    const firstLive = generations.findIndex(({ ended }) => !ended);
    const turns = generations.map((generation, index) => {
      const turn = this.#turns.get(generation.id) ?? new Turn(this.#actions, this.#incidentsOf(generation.id));
      turn.update(generation, !generation.ended && index > firstLive);
      return [generation.id, turn];
    });
    this.#turns = new Map(turns);
    const elements = turns.map(([, turn]) => turn.element);
    const oldFirst = byId("turns").firstChild;
    const oldTop = elements.indexOf(oldFirst) > 0 ? oldFirst.getBoundingClientRect().top : null;
    setChildren(byId("turns"), elements);
    // Earlier turns go in above, without moving the one that is being read.
    if (oldTop !== null) this.#scroller.scrollBy(0, oldFirst.getBoundingClientRect().top - oldTop);
  }

  #incidentsOf(id) {
    if (!this.#incidents.has(id)) this.#incidents.set(id, new Incidents());
    return this.#incidents.get(id);
  }
}
