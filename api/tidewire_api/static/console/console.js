// Shows the view that the address names, such as #generation?id=…, and keeps it fresh.

import { adoptDevKey, call, key } from "./api.js";
import { submit } from "./forms.js";
import { main, say, show, update } from "./page.js";
import { follow, isStreaming } from "./stream.js";

const VIEWS = ["generations", "generation", "usage", "customers", "customer", "groups", "group"];
const RETRY_S = 2;

const [signIn, signOut, keyField, live] = ["sign-in", "sign-out", "key", "live"].map((id) => document.getElementById(id));

/** The address being shown. A reply that comes after the reader has moved on is dropped. */
let visit = null;

function open() {
  clearTimeout(visit?.timer);
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const view = VIEWS.includes(name) ? name : VIEWS[0];
  for (const link of document.querySelectorAll("#sections a")) {
    link.ariaCurrent = link.hash.startsWith(`#${view}`) ? "page" : null;
  }
  say("outcome", "");
  say("problem", "");
  const signedIn = key.get() !== null;
  signIn.hidden = signedIn;
  signOut.hidden = main.hidden = !signedIn;
  visit = signedIn ? { path: `console/${view}?${new URLSearchParams(query)}` } : null;
  if (signedIn) {
    main.ariaBusy = "true";
    refresh();
  } else {
    clear();
    keyField.focus();
  }
}

function clear() {
  main.replaceChildren();
  document.title = "Tidewire console";
  follow(refresh);
}

/** Only one load is in flight for a visit. A refresh that is asked for meanwhile follows it. */
async function refresh() {
  const mine = visit;
  if (!mine) return;
  mine.again = mine.loading;
  if (mine.loading) return;
  clearTimeout(mine.timer);
  mine.loading = true;
  const outcome = await call("GET", mine.path + (mine.shown ? "&refresh=true" : "")).catch((failure) => failure);
  mine.loading = false;
  if (visit !== mine) return;
  main.ariaBusy = null;
  const everyS = outcome instanceof Error ? fail(outcome) : display(outcome);
  if (mine.again) refresh();
  else if (everyS) schedule(mine, everyS);
}

function schedule(mine, seconds) {
  const isWanted = () => !mine.shown || (live.checked && !document.hidden);
  mine.timer = setTimeout(() => (isWanted() ? refresh() : schedule(mine, 1)), seconds * 1000);
}

/** Both of these return the seconds until the next load, if there should be one. */
function display(html) {
  say("problem", "");
  if (visit.shown) {
    update(html, isStreaming);
  } else {
    const focused = document.activeElement.id;
    show(html);
    scrollTo(0, 0);
    (main.querySelector(`[id="${CSS.escape(focused)}"]`) ?? main).focus({ preventScroll: true });
    visit.shown = true;
  }
  follow(refresh);
  return Number(main.querySelector("h1").dataset.every);
}

function fail({ status, message }) {
  if (status === 401 || status === 403) {
    key.forget();
    open();
    say("problem", "That isn't one of this server's API keys.");
    return null;
  }
  const passes = status >= 500 || status === 429;
  // What is on the page stays through an outage, but not once it is gone, or if it is another view's.
  if (!passes || !visit.shown) clear();
  say("problem", passes ? `${message} The console keeps trying.` : message);
  return passes ? RETRY_S : null;
}

signIn.onsubmit = (event) => {
  event.preventDefault();
  key.set(keyField.value.replace(/[^!-~]/g, ""));
  signIn.reset();
  open();
};
signOut.onclick = () => {
  key.forget();
  open();
};
main.onsubmit = (event) => {
  event.preventDefault();
  submit(event.target, refresh);
};

if (key.get() === null) await adoptDevKey();
addEventListener("hashchange", open);
open();
