// Submits a view's forms. One with data-view leads to that view. Any other calls the API:
//   data-method  with the form's `action` as the path
//   data-body    JSON that is sent beside its fields
//   data-ask     a question to confirm first
//   data-done    what to say afterwards
//   data-then    the address to go to afterwards, or `created` for the generation in the reply

import { call } from "./api.js";
import { say } from "./page.js";

/** A form that is sent again after its reply was lost keeps its key, so a retry starts only one generation. */
const idempotencyKeys = new WeakMap();
const sending = new WeakSet();

function valueOf(field) {
  if (field.value.trim() === "") return null;
  if (field.type === "datetime-local") return new Date(field.value).toISOString();
  return field.type === "number" ? field.valueAsNumber : field.value.trim();
}

function valuesOf(form) {
  const fields = [...form.querySelectorAll("[name]")];
  return Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]).filter(([, value]) => value !== null));
}

export async function submit(form, refresh) {
  const { view, method, body, ask, done, then } = form.dataset;
  if (view) {
    location.hash = `${view}?${new URLSearchParams(valuesOf(form))}`;
    return;
  }
  if (sending.has(form) || (ask && !confirm(ask))) return;
  sending.add(form);
  say("outcome", "");
  if (!idempotencyKeys.has(form)) idempotencyKeys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const hasBody = body || form.querySelector("[name]");
  const values = hasBody ? { ...JSON.parse(body ?? "{}"), ...valuesOf(form) } : undefined;
  try {
    const headers = { "idempotency-key": idempotencyKeys.get(form) };
    const reply = await call(method, form.getAttribute("action"), values, headers);
    if (then) {
      location.hash = then === "created" ? `generation?id=${JSON.parse(reply).id}` : then;
      return;
    }
    say("outcome", done ?? "");
  } catch (failure) {
    say("outcome", `That didn't work. ${failure.message}`);
  }
  sending.delete(form);
  refresh();
}
