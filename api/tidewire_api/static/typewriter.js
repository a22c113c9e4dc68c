// Text that appears smoothly, although it arrives a window at a time. It is only ever set as text.

const SPREAD_MS = 140;
const AT_ONCE_CHARS = 2000;
// The browser lays a whole block out again when it grows, so long text is kept in several.
const BLOCK_CHARS = 4000;

const prefersStillness = matchMedia("(prefers-reduced-motion: reduce)");

export class Typewriter {
  #waiting = "";
  #lastShown = 0;
  #scheduled = false;
  #node = document.createTextNode("");

  constructor(element) {
    this.element = element;
    element.append(this.#node);
  }

  add(text) {
    this.#waiting += text;
    if (this.#waiting.length > AT_ONCE_CHARS || document.hidden || prefersStillness.matches) return this.finish();
    if (!this.#scheduled) this.#lastShown = performance.now() - 16;
    this.#schedule();
  }

  finish() {
    this.#show(this.#waiting.length);
  }

  #schedule() {
    if (this.#scheduled || !this.#waiting) return;
    this.#scheduled = true;
    requestAnimationFrame(() => {
      const now = performance.now();
      this.#show(Math.ceil((this.#waiting.length * (now - this.#lastShown)) / SPREAD_MS));
      this.#lastShown = now;
      this.#scheduled = false;
      this.#schedule();
    });
  }

  #show(count) {
    if (/[\ud800-\udbff]/.test(this.#waiting[count - 1] ?? "")) count += 1; // the other half of an emoji
    const text = this.#waiting.slice(0, count);
    this.#waiting = this.#waiting.slice(count);
    for (const piece of text.split(/(?<=\s)/)) {
      this.#node.appendData(piece);
      if (this.#node.length > BLOCK_CHARS * (piece.endsWith("\n") ? 1 : 4)) this.#seal();
    }
  }

  #seal() {
    const block = document.createElement("div");
    block.append(this.#node);
    this.element.append(block, (this.#node = document.createTextNode("")));
  }
}
