// Text that appears smoothly, although it arrives a window at a time.

const SPREAD_MS = 140;
const AT_ONCE_CHARS = 2000;

const prefersStillness = matchMedia("(prefers-reduced-motion: reduce)");

export class Typewriter {
  #waiting = "";
  #lastShown = 0;
  #scheduled = false;
  #write;

  /** `write` is given each piece when it is due. */
  constructor(write) {
    this.#write = write;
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
    const piece = this.#waiting.slice(0, count);
    this.#waiting = this.#waiting.slice(count);
    if (piece) this.#write(piece);
  }
}
