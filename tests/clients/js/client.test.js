import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import Socket from "ws";
import { Fold, watch as watchWith } from "../../../clients/js/index.js";
import { api, create, ended, release, until } from "./system.js";

const sockets = [];
class WebSocket extends Socket {
  constructor(url) {
    super(url);
    sockets.push(this);
  }
}
const watch = (url, options) => watchWith(url, { WebSocket, ...options });
const speaking = (subscription) => until(() => subscription.generations.at(-1)?.text);

async function assertHolds(generation, created) {
  const stored = await ended(created);
  const { cost_usd, ...usage } = stored.usage; // a viewer never sees the cost
  assert.deepEqual([generation.status, generation.text, generation.usage], [stored.status, stored.text, usage]);
  assert.deepEqual(generation.messages.at(-1) ?? null, stored.message);
}

for (const { name, events, messages } of JSON.parse(readFileSync(new URL("../../vectors/fold.json", import.meta.url)))) {
  test(`fold: ${name}`, () => {
    const fold = new Fold();
    const before = structuredClone(events);
    for (const event of events) fold.apply(event);
    assert.deepEqual(fold.messages, messages);
    assert.deepEqual(events, before);
  });
}

test("many subscriptions share one socket, which closes after the last", async () => {
  const scripts = [{}, { thinking: "Hm." }, { tools: [[{ name: "lookup", input: { order: 1 } }]] }, { faults: [{ kind: "cut", after_deltas: 2 }] }];
  const options = { run_tools: ["lookup"], on_interrupt: "restart" };
  const made = await Promise.all(scripts.map((script) => create({ words: 60, rate: 100, ...script }, options)));
  const opened = sockets.length;
  const results = await Promise.all(made.map(({ ws_url }) => watch(ws_url).done()));
  for (const [n, generation] of results.entries()) await assertHolds(generation, made[n]);
  assert.equal(results[2].tools[0].state, "done");
  assert.equal(sockets.length, opened + 1);
  await until(() => sockets.at(-1).readyState === Socket.CLOSED);
});

test("a cut socket is reopened and resumed", async () => {
  const created = await create({ words: 200, rate: 100, holds: [20], key: "cut-socket" });
  const states = [];
  const subscription = watch(created.ws_url, { onState: (state) => states.push(state) });
  await speaking(subscription);
  sockets.at(-1).terminate();
  await release("cut-socket");
  await assertHolds(await subscription.done(), created);
  assert.deepEqual(states, ["connecting", "open", "reconnecting", "open", "closed"]);
});

test("a socket that has gone silent is noticed", async (t) => {
  const created = await create({ words: 100, rate: 100 });
  await ended(created);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const subscription = watch(created.ws_url);
  const deaf = sockets.at(-1);
  deaf.onmessage = null;
  await new Promise((resolve) => deaf.once("message", resolve));
  for (const ms of [10_000, 5_000, 10_000]) t.mock.timers.tick(ms);
  const generation = await subscription.done();
  t.mock.timers.reset();
  await assertHolds(generation, created);
});

test("closing and watching again at once repeats nothing", async () => {
  const [created, other] = await Promise.all([1, 2].map(() => create({ words: 200, rate: 100 })));
  const keeper = watch(other.ws_url);
  await speaking(keeper);
  for (let n = 0; n < 3; n++) watch(created.ws_url).close();
  const twins = [watch(created.ws_url), watch(created.ws_url)];
  for (const twin of twins) await assertHolds(await twin.done(), created);
  await keeper.done();
});

test("an expired token is refreshed, or else ends the subscription", async () => {
  const created = await create({ words: 200, rate: 100, holds: [20], key: "refresh" });
  const mint = (ttl) => api("tokens", { generation: created.id, ttl });
  let refreshes = 0;
  const getToken = async () => (refreshes++, await release("refresh"), (await mint(60)).token);
  await assertHolds(await watch((await mint(0.5)).ws_url, { getToken }).done(), created);
  assert.equal(refreshes, 1);
  const brief = await mint(0.001);
  await until(() => Date.now() > Date.parse(brief.expires_at) + 1);
  await assert.rejects(watch(brief.ws_url).done(), { type: "authentication_error" });
});

test("a cancel asked for before the socket is open still arrives, and a refused one ends nothing", async () => {
  const able = await create({ holds: [3] }, { viewer: { can_cancel: true } });
  const first = watch(able.ws_url);
  first.cancel();
  assert.equal((await first.done()).status, "cancelled");

  const errors = [];
  const unable = await create({ holds: [3], key: "refused-cancel" });
  const second = watch(unable.ws_url, { onError: (error) => errors.push(error.type) });
  second.cancel();
  await until(() => errors.length);
  await release("refused-cancel");
  assert.equal((await second.done()).status, "completed");
  assert.deepEqual(errors, ["permission_error"]);
});

test("a conversation brings each generation, across a reconnection", async () => {
  const conversation = crypto.randomUUID();
  const subscription = watch((await api("tokens", { conversation })).ws_url);
  const made = [await ended(await create({ words: 9 }, { conversation }))];
  await speaking(subscription);
  subscription.reconnect();
  for (const words of [10, 11]) made.push(await ended(await create({ words }, { conversation })));
  await until(() => subscription.generations[2]?.ended);
  for (const [n, generation] of subscription.generations.entries()) await assertHolds(generation, made[n]);
  subscription.close();
});
