// The line above the composer. Each source of trouble sets its own message, and clears it when that has passed.

import { byId, setText } from "./dom.js";

const messages = new Map();

export function setProblem(source, message) {
  if (message) messages.set(source, message);
  else messages.delete(source);
  setText(byId("problem"), [...new Set(messages.values())].join(" "));
  byId("problem").hidden = !messages.size;
}

/** Wrap something that the user does, so that its failure is shown until they do something else. */
export function reporting(action) {
  return async (...values) => {
    setProblem("action", null);
    try {
      return await action(...values);
    } catch (error) {
      if (!error.isShown) setProblem("action", error.message);
    }
  };
}
