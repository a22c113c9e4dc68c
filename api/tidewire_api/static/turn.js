// One question and its answer on the page.

import { Answer } from "./answer.js";
import { button, copyButton, element, setChildren, setText, submitOnEnter } from "./dom.js";
import { hasPlainCause, statusNote } from "./notes.js";

export class Turn {
  element = element("article", "turn");
  #question = element("p", "question");
  #asked = element("div", "asked");
  #incidentList = element("ul", "incidents");
  #note = Object.assign(element("span", "note"), { role: "status" });
  #footer = element("footer", "");
  #buttons;
  #answer;
  #actions;
  #incidents;
  #generation = null;
  #isBehindAnother = false;
  #fullError = null;

  constructor(actions, incidents) {
    this.#actions = actions;
    this.#incidents = incidents;
    this.#answer = new Answer(actions);
    this.#buttons = {
      copy: copyButton(() => this.#generation.text),
      regenerate: button("Regenerate", "quiet owner", () => actions.regenerate(this.#generation)),
      retry: button("Try again", "again owner", () => actions.retry(this.#generation)),
      remove: button("Remove", "quiet owner", () => actions.remove(this.#generation)),
      edit: button("Edit", "quiet owner", () => this.#edit()),
    };
    this.#asked.append(this.#buttons.edit, this.#question);
    this.element.append(this.#asked, this.#answer.element, this.#incidentList, this.#footer);
  }

  update(generation, isBehindAnother) {
    if (generation === this.#generation && isBehindAnother === this.#isBehindAnother) return;
    const hasJustFailed = generation.error && !this.#generation?.error;
    this.#generation = generation;
    this.#isBehindAnother = isBehindAnother;
    this.element.dataset.status = generation.status;
    setText(this.#question, String(generation.display?.question ?? ""));
    // An edit stops whatever is live, which would here be the answer ahead.
    this.#buttons.edit.hidden = isBehindAnother;
    this.#answer.update(generation);
    setChildren(this.#footer, [this.#note, ...this.#fittingButtons()]);
    this.showNotes();
    if (hasJustFailed && !hasPlainCause(generation.error)) this.#explainFailure();
  }

  showNotes() {
    const generation = { ...this.#generation, error: this.#fullError ?? this.#generation.error };
    setText(this.#note, statusNote(generation, this.#isBehindAnother, this.#incidents.silentS));
    const { notes } = this.#incidents;
    if (notes.join("") === this.#incidentList.textContent) return;
    this.#incidentList.replaceChildren(...notes.map((note) => element("li", "", note)));
  }

  #fittingButtons() {
    const { status, ended, text, display } = this.#generation;
    const { copy, regenerate, retry, remove } = this.#buttons;
    if (!ended) return this.#isBehindAnother ? [remove] : [];
    return [status !== "completed" && retry, text && copy, status === "completed" && display?.question && regenerate].filter(Boolean);
  }

  async #explainFailure() {
    this.#fullError = await this.#actions.errorOf(this.#generation);
    this.showNotes();
  }

  async #edit() {
    const question = await this.#actions.questionOf(this.#generation);
    if (!question) return;
    const text = Object.assign(element("textarea", ""), { value: question, ariaLabel: "Edited message" });
    const save = element("button", "primary", "Save and send");
    const close = () => editor.replaceWith(this.#asked);
    const editor = element("form", "editor", text, button("Cancel", "", close), save);
    submitOnEnter(text);
    editor.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation();
      close();
    };
    editor.onsubmit = async (event) => {
      event.preventDefault();
      if (save.disabled || !text.value.trim()) return;
      save.disabled = true;
      save.disabled = Boolean(await this.#actions.replace(this.#generation, text.value.trim()));
    };
    this.#asked.replaceWith(editor);
    text.focus();
  }
}
