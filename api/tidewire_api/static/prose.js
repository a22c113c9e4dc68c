// A block of the model's text. The API renders its Markdown a few times a second. Whatever has come since is
// shown after that as plain text, so the words never wait for a rendering.

import { backOff } from "./client/backoff.js";
import { copyButton, element, setChildren } from "./dom.js";
import { Typewriter } from "./typewriter.js";

// The API's limit. Text beyond it stays plain.
const RENDERED_CHARS = 100_000;
const RENDER_EVERY_MS = 250;
const RENDER_TRIES = 12;
// The browser lays a whole block out again when it grows, so long plain text is kept in several.
const BLOCK_CHARS = 4000;
const CONTAINERS = "p, h1, h2, h3, h4, h5, h6, ul, ol, li, blockquote, pre, pre > code";

class PlainText {
  #node = document.createTextNode("");
  element = element("span", "plain", this.#node);

  append(text) {
    for (const word of text.split(/(?<=\s)/)) {
      this.#node.appendData(word);
      if (this.#node.length < BLOCK_CHARS * (word.endsWith("\n") ? 1 : 4)) continue;
      this.element.append(element("div", "", this.#node), (this.#node = document.createTextNode("")));
    }
  }
}

export class Prose {
  #tail = new PlainText();
  element = element("div", "text", element("p", "", this.#tail.element));
  source = "";
  #shown = "";
  #renderedChars = 0;
  #isRendering = false;
  /** The element that each top-level piece of HTML became. */
  #blocks = [];
  #toHtml;
  #typewriter = new Typewriter((piece) => {
    this.#shown += piece;
    this.#tail.append(piece);
    if (!this.#isRendering) this.#keepRendering();
  });

  constructor(toHtml) {
    this.#toHtml = toHtml;
  }

  /** `text` must start with `source`. */
  extendTo(text, isFinished) {
    this.#typewriter.add(text.slice(this.source.length));
    this.source = text;
    if (isFinished) this.#typewriter.finish();
  }

  async #keepRendering() {
    this.#isRendering = true;
    for (let failures = 0; failures < RENDER_TRIES; ) {
      // Markdown drops the spaces at its end, so they are left to the plain text.
      const text = this.#shown.slice(0, RENDERED_CHARS).trimEnd();
      if (text.length === this.#renderedChars) break;
      const began = performance.now();
      const html = await this.#toHtml(text.toWellFormed()).catch(() => null);
      if (html === null) {
        await backOff(failures++);
        continue;
      }
      this.#show(html, text.length);
      // A long text is rendered less often, so that it takes a small share of the server's time.
      await new Promise((resolve) => setTimeout(resolve, Math.min(RENDER_EVERY_MS + 3 * (performance.now() - began), 2000)));
    }
    this.#isRendering = false;
  }

  /** This is the only place where the page takes markup, and the API has escaped all of the model's own. */
  #show(html, chars) {
    const template = Object.assign(document.createElement("template"), { innerHTML: html });
    this.#tail.element.remove();
    this.#blocks = [...template.content.children].map((block, index) => {
      const known = this.#blocks[index];
      return known?.html === block.outerHTML ? known : { html: block.outerHTML, element: withCopyButtons(block) };
    });
    setChildren(this.element, this.#blocks.map((block) => block.element));
    this.#renderedChars = chars;
    this.#tail = new PlainText();
    this.#tail.append(this.#shown.slice(chars));
    endOf(this.element).append(this.#tail.element);
  }
}

function withCopyButtons(block) {
  for (const code of block.querySelectorAll("pre > code")) code.before(copyButton(() => code.textContent));
  return block;
}

/** The innermost block in which the text ends. */
function endOf(parent) {
  return parent.lastElementChild?.matches(CONTAINERS) ? endOf(parent.lastElementChild) : parent;
}
