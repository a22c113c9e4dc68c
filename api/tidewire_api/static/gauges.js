// The side panel's plot and counters, for the generation whose frames came last.

import { byId } from "./dom.js";
import { Plot } from "./plot.js";

export class Gauges {
  #plot = new Plot(byId("plot"));
  #id = null;
  #frames = 0;

  record(generation, events) {
    this.#frames = generation.id === this.#id ? this.#frames + 1 : 1;
    this.#id = generation.id;
    const pieces = events.map(({ delta }) => delta?.text ?? delta?.thinking ?? delta?.partial_json ?? "");
    this.#plot.add({ size: pieces.join("").length }, generation.status === "in_progress");
    if (events.some(({ type }) => type === "generation.retrying")) this.mark("retry");

    const usage = generation.usage ?? generation.messages.at(-1)?.usage;
    byId("frames").textContent = this.#frames;
    byId("tokens-in").textContent = usage?.input_tokens ?? 0;
    byId("tokens-out").textContent = generation.ended ? `${usage?.estimated ? "≈" : ""}${usage?.output_tokens ?? 0}` : "…";
  }

  mark(label) {
    this.#plot.add({ label });
  }
}
