// The page watches one conversation, named in its address. So a reload, a second tab and a shared link
// are all just more viewers.

import { Backend, fetchSettings } from "./backend.js";
import { Chat } from "./chat.js";
import { watch } from "./client/index.js";
import { byId, submitOnEnter } from "./dom.js";
import { Gauges } from "./gauges.js";
import { randomName, rememberOptions } from "./options.js";
import { reporting, setProblem } from "./problems.js";
import { Thread } from "./thread.js";

const STATE_NAMES = { open: "connected", closed: "not connected" };
const SOCKET_GRACE_MS = 1500;
const SOCKET_AWAY = "The broadcaster can't be reached. Answers go on meanwhile, and appear here when it is back.";
const OWNERS_RIGHTS = { can_cancel: true, can_respond: true };

const address = new URLSearchParams(location.hash.slice(1));
const conversation = address.get("conversation") ?? `playground-${randomName()}`;
const guestToken = address.get("token");
const draftName = `tidewire-draft-${conversation}`;

if (!address.has("conversation")) history.replaceState(null, "", `#${new URLSearchParams({ conversation })}`);
document.body.classList.toggle("watching", Boolean(guestToken));
window.onhashchange = () => location.reload();
byId("composer").onsubmit = (event) => event.preventDefault();
byId("prompt").value ||= sessionStorage.getItem(draftName) ?? "";
byId("prompt").oninput = () => sessionStorage.setItem(draftName, byId("prompt").value);
submitOnEnter(byId("prompt"));
rememberOptions();

const settings = await reporting(fetchSettings)(Boolean(guestToken));
if (settings) start(settings);

function start({ dev, key, ws_url }) {
  const backend = new Backend(guestToken ?? key, Boolean(guestToken));
  const mintToken = async (rights) => (await backend.call("POST", "v1/tokens", { conversation, can_list: true, ...rights })).token;
  const query = new URLSearchParams({ conversation, api: new URL(".", location.href).href.slice(0, -1) });
  if (guestToken) query.set("token", guestToken);

  const subscription = watch(`${ws_url.replace(/\/v1\/ws$/, "")}/v1/ws?${query}`, {
    transcript: true,
    getToken: guestToken ? undefined : ownersToken,
    onUpdate(generation, events) {
      gauges.record(generation, events);
      thread.record(generation, events);
    },
    onChange: showChat,
    onState: showConnection,
    onError: ({ type, message }) => setProblem("action", type === "authentication_error" ? "This link has expired, or isn't valid." : message),
  });
  const chat = new Chat(backend, subscription, conversation, dev);
  const gauges = new Gauges();
  const thread = new Thread({
    toHtml: async (text) => (await backend.call("POST", "playground/markdown", { text })).html,
    errorOf: async (generation) => (guestToken ? null : chat.errorOf(generation).catch(() => null)),
    questionOf: reporting((generation) => chat.questionOf(generation)),
    replace: asking((generation, question) => chat.replace(generation, question)),
    regenerate: asking(async (generation) => chat.replace(generation, await chat.questionOf(generation))),
    retry: asking((generation) => chat.retry(generation)),
    remove: reporting((generation) => chat.remove(generation)),
    approve: reporting((call) => subscription.approve(call)),
    deny: reporting((call, reason) => subscription.deny(call, reason)),
  });
  const { promise: loaded, resolve: markLoaded } = Promise.withResolvers();
  /** How many creates the transcript doesn't show yet. */
  let unlisted = 0;
  let socketTimer;

  async function ownersToken() {
    try {
      const token = await mintToken(OWNERS_RIGHTS);
      setProblem("token", null);
      return token;
    } catch (error) {
      if (!error.isShown) setProblem("token", `The page couldn't get a token, and keeps trying: ${error.message}`);
      throw error;
    }
  }

  /** Wrap an action that creates a generation, so that Stop is on offer from its first moment. */
  function asking(create) {
    return reporting(async (...values) => {
      unlisted++;
      thread.follow();
      showChat();
      try {
        const id = await create(...values);
        await subscription.refresh();
        return id;
      } finally {
        unlisted--;
        showChat();
      }
    });
  }

  function showChat() {
    const { generations, hasMore, loading } = subscription;
    if (!loading) markLoaded();
    const isBusy = unlisted > 0 || generations.some(({ ended }) => !ended);
    if (!isBusy && document.activeElement === byId("stop")) byId("prompt").focus();
    byId("stop").hidden = !isBusy;
    byId("earlier").hidden = !hasMore;
    byId("welcome").hidden = loading || generations.length > 0;
    byId("prompt").placeholder = isBusy ? "Queue a message…" : "Ask something…";
    thread.show(generations);
  }

  function showConnection(state) {
    byId("connection").dataset.state = state;
    byId("connection").textContent = STATE_NAMES[state] ?? `${state}…`;
    clearTimeout(socketTimer);
    setProblem("socket", null);
    if (state !== "reconnecting") return;
    gauges.mark("socket lost");
    thread.socketLost();
    socketTimer = setTimeout(() => setProblem("socket", SOCKET_AWAY), SOCKET_GRACE_MS);
  }

  async function send(event) {
    event.preventDefault();
    // An answer isn't asked for until this page could show it.
    await loaded;
    const question = byId("prompt").value.trim();
    if (!question || subscription.state === "closed") return;
    setDraft("");
    const id = await asking(() => chat.send(question))();
    if (!id) setDraft([question, byId("prompt").value].filter(Boolean).join("\n\n"));
  }

  async function share() {
    const token = await mintToken({ ttl: 86_400 });
    byId("share-box").hidden = false;
    byId("share-link").value = new URL(`#${new URLSearchParams({ conversation, token })}`, location.href).href;
    byId("share-link").select();
  }

  function escape() {
    if (!byId("share-box").hidden) byId("share-box").hidden = true;
    else if (!guestToken && !byId("stop").hidden && !document.activeElement.matches("input, select")) chat.stop();
  }

  const loadEarlier = reporting(() => subscription.loadEarlier());
  new IntersectionObserver(([{ isIntersecting }]) => isIntersecting && loadEarlier()).observe(byId("earlier"));
  byId("earlier").onclick = loadEarlier;
  byId("composer").onsubmit = send;
  byId("stop").onclick = () => chat.stop();
  byId("drop").onclick = () => subscription.reconnect();
  byId("share").onclick = reporting(share);
  byId("share-close").onclick = () => (byId("share-box").hidden = true);
  byId("new-chat").onclick = () => (location.hash = "");
  byId("toggle-options").onclick = ({ target }) => (target.ariaExpanded = String(target.ariaExpanded !== "true"));
  document.onkeydown = ({ key, isComposing, repeat }) => {
    if (key === "Escape" && !isComposing && !repeat) escape();
  };

  const modes = [guestToken && "watching only", dev === "simulated" && "simulated answers"].filter(Boolean);
  Object.assign(byId("mode"), { textContent: modes.join(" · "), hidden: !modes.length });
  document.body.classList.toggle("in-dev", Boolean(dev));
  document.body.classList.toggle("in-simulation", dev === "simulated");
}

function setDraft(text) {
  byId("prompt").value = text;
  sessionStorage.setItem(draftName, text);
}
