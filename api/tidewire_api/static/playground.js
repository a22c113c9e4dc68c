// The page watches one conversation, named in its address. So a reload, a second tab and a shared link
// are all just more viewers.

import { Backend } from "./backend.js";
import { watch } from "./client/index.js";
import { Plot } from "./plot.js";
import { Turn } from "./turn.js";

const FAULTS = {
  overload: [1, 2].map(() => ({ status: 529, headers: { "retry-after": "1" } })),
  cut: [{ kind: "cut", after_deltas: 14 }],
  error: [{ kind: "error", after_deltas: 14 }],
  stall: [{ kind: "stall", after_deltas: 14, seconds: 4 }],
};
const STATE_NAMES = { open: "connected", closed: "not connected" };

const byId = (id) => document.getElementById(id);
const randomName = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

const settings = await (await fetch("playground.json")).json();
const address = new URLSearchParams(location.hash.slice(1));
const conversation = address.get("conversation") ?? `playground-${randomName()}`;
const sharedToken = address.get("token");
const backend = new Backend(settings.key, byId("key-dialog"));
const plot = new Plot(byId("plot"));
const turns = new Map();
let subscription;
let frames = 0;

function report(error) {
  byId("problem").textContent = error?.message ?? "";
  byId("problem").hidden = !error;
}

function reporting(action) {
  return async (event) => {
    event?.preventDefault();
    report(null);
    await action().catch(report);
  };
}

function socketUrl(subject, token) {
  return `${settings.ws_url.replace(/\/v1\/ws$/, "")}/v1/ws?${new URLSearchParams({ ...subject, token })}`;
}

async function mintToken(rights = { can_cancel: true }) {
  return (await backend.call("tokens", { conversation, ...rights })).token;
}

function addTurn(id, place) {
  const turn = new Turn(reporting(() => backend.call(`generations/${id}/retry`, {})));
  turns.set(id, turn);
  byId("turns")[place](turn.element);
  return turn;
}

// A subscription starts at the latest generation. The ones before it are replayed over the same socket.
async function showEarlier(latest) {
  const token = await mintToken();
  for (const { id } of (await backend.generations(conversation, latest)).reverse()) {
    const turn = addTurn(id, "prepend");
    watch(socketUrl({ generation: id }, token), { onUpdate: (...update) => turn.update(...update) });
  }
}

function showTokens(generation, events) {
  const reported = events.map((event) => event.usage ?? event.message?.usage).findLast(Boolean);
  if (!reported && !events.some(({ type }) => type === "generation.queued")) return;
  byId("tokens-in").textContent = reported?.input_tokens ?? 0;
  byId("tokens-out").textContent = `${reported?.estimated ? "≈" : ""}${generation.ended ? reported?.output_tokens : "…"}`;
}

function onUpdate(generation, events) {
  if (!turns.size && !sharedToken) showEarlier(generation.id).catch(report);
  if (!turns.has(generation.id)) frames = 0;
  (turns.get(generation.id) ?? addTurn(generation.id, "append")).update(generation, events);

  const pieces = events.map(({ delta }) => delta?.text ?? delta?.thinking ?? delta?.partial_json ?? "");
  plot.add({ size: pieces.join("").length }, !generation.ended);
  if (events.some(({ type }) => type === "generation.retrying")) plot.add({ label: "retry" });
  byId("frames").textContent = ++frames;
  showTokens(generation, events);
  const stopHadFocus = document.activeElement === byId("stop");
  byId("send").hidden = !generation.ended;
  byId("stop").hidden = generation.ended;
  if (stopHadFocus && generation.ended) byId("prompt").focus();
}

function onState(state) {
  byId("connection").dataset.state = state;
  byId("connection").textContent = STATE_NAMES[state] ?? `${state}…`;
  if (state === "reconnecting") plot.add({ label: "socket lost" });
}

async function send() {
  const question = byId("prompt").value.trim();
  if (!question) return;
  const faults = FAULTS[byId("fault").value];
  const request = {
    model: byId("model").value.trim(),
    max_tokens: 4096,
    messages: [...(await backend.messages(conversation)), { role: "user", content: question }],
    ...(byId("thinking").checked && { thinking: { type: "adaptive" } }),
    ...(faults && { simulate: { key: randomName(), faults } }),
  };
  const choices = { on_interrupt: byId("on-interrupt").value, run_tools: byId("tool").checked ? ["tide_times"] : [] };
  await backend.call("generations", { request, conversation, display: { question }, ...choices });
  if (byId("prompt").value.trim() === question) byId("prompt").value = "";
}

async function share() {
  const token = await mintToken({ ttl: 86_400 });
  byId("share-box").hidden = false;
  byId("share-link").value = new URL(`#${new URLSearchParams({ conversation, token })}`, location.href).href;
  byId("share-link").select();
}

function followTheAnswer(scroller) {
  let following = true;
  let lastTop = 0;
  scroller.onscroll = () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    following = atEnd || (following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  };
  new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight)).observe(byId("turns"));
}

document.body.classList.toggle("in-dev", Boolean(settings.dev));
document.body.classList.toggle("in-simulation", settings.dev === "simulated");
document.body.classList.toggle("watching", Boolean(sharedToken));
const modes = [sharedToken && "watching only", settings.dev === "simulated" && "simulated answers"].filter(Boolean);
Object.assign(byId("mode"), { textContent: modes.join(" · "), hidden: !modes.length });
if (!address.has("conversation")) history.replaceState(null, "", `#${new URLSearchParams({ conversation })}`);

followTheAnswer(byId("scroller"));
window.onhashchange = () => location.reload();
byId("new-chat").onclick = () => (location.hash = "");
byId("share").onclick = reporting(share);
byId("composer").onsubmit = reporting(send);
byId("stop").onclick = () => subscription.cancel();
byId("drop").onclick = () => subscription.reconnect();
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !sharedToken && !byId("stop").hidden) subscription.cancel();
});
byId("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!byId("send").hidden) byId("composer").requestSubmit();
};

await reporting(async () => {
  const url = socketUrl({ conversation }, sharedToken ?? (await mintToken()));
  subscription = watch(url, { onUpdate, onState, onError: report, getToken: sharedToken ? undefined : mintToken });
})();
