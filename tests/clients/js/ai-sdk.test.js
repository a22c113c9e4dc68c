import assert from "node:assert/strict";
import { test } from "node:test";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport } from "ai";
import { resume, send, stop } from "../../../examples/ai-sdk/route.js";
import { api, create, ended, key, release, until, url } from "./system.js";

const textOf = (message) => message.parts.map((part) => (part.type === "text" ? part.text : "")).join("");

/** What the chat behind `useChat` makes of a generation. */
async function chatOn({ id }, options = {}) {
  const events = () => fetch(`${url}/v1/generations/${id}/events?format=ai-sdk`, { headers: { "x-api-key": key } });
  const chat = new Chat({ transport: new DefaultChatTransport({ fetch: events }), ...options });
  await chat.sendMessage({ text: "Hi" });
  return { chat, answer: chat.messages.at(-1) };
}

test("text, reasoning, a worker's tool and a reset", async () => {
  const script = { words: 30, rate: 200, thinking: "Hm.", tools: [[{ name: "lookup", input: { order: 1 } }]], faults: [null, { kind: "cut", after_deltas: 3 }] };
  const created = await create(script, { run_tools: ["lookup"], on_interrupt: "restart" });
  const { chat, answer } = await chatOn(created, { onToolCall: () => assert.fail("the worker runs it") });
  assert.equal(chat.status, "ready");
  assert.equal(textOf(answer), (await ended(created)).text);
  const kinds = ["step-start", "reasoning", "text", "tool-lookup", "step-start", "reasoning", "text"];
  assert.deepEqual(answer.parts.map(({ type }) => type), kinds);
  assert.deepEqual([answer.parts[3].state, answer.parts[3].input], ["output-available", { order: 1 }]);
});

test("a continuation that drops half a tool call", async () => {
  const script = { text: "One two.", delta_chars: 4, tools: [[{ name: "f", input: { a: 1 } }]], faults: [{ kind: "cut", after_events: 8 }] };
  const { answer } = await chatOn(await create(script, { on_interrupt: "continue" }));
  assert.equal(textOf(answer), "One two.");
  assert.deepEqual(answer.parts.filter(({ type }) => type === "tool-f").map(({ state }) => state), ["input-available"]);
});

test("server tools and their sources", async () => {
  const content = [
    { type: "server_tool_use", id: "s1", name: "web_search", input: { query: "tides" } },
    { type: "web_search_tool_result", tool_use_id: "s1", content: [{ url: "https://example.com/", title: "Tides" }] },
    { type: "text", text: "Noon.", citations: [{ url: "https://example.com/" }, { document_index: 0 }] },
  ];
  const events = [{ type: "message_start", message: { content, stop_reason: "end_turn" } }, { type: "message_stop" }];
  const { answer } = await chatOn(await create({ sse: events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("") }));
  assert.deepEqual(answer.parts.map(({ type }) => type), ["step-start", "tool-web_search", "source-url", "text", "source-document"]);
});

test("a failure is the chat's error", async () => {
  const { chat } = await chatOn(await create({ faults: [{ status: 400 }] }));
  assert.match(chat.error.message, /Simulated/);
});

test("the example's routes send, resume after a reload, and stop", async (t) => {
  const id = crypto.randomUUID();
  const realFetch = fetch;
  let asked = 0;
  t.mock.method(globalThis, "fetch", (address, init) => {
    if (!address.endsWith("/v1/generations")) return realFetch(address, init);
    const body = JSON.parse(init.body);
    body.request.simulate = { key: `${id}-${++asked}`, holds: [5] };
    return realFetch(address, { ...init, body: JSON.stringify(body) });
  });
  const route = (_, init) => (init.method === "POST" ? send(new Request(url, init)) : resume(id));
  const open = (messages) => new Chat({ id, messages, transport: new DefaultChatTransport({ fetch: route }) });
  const latest = async () => (await api(`generations?conversation=${id}`)).data[0];

  const first = open([]);
  const sending = first.sendMessage({ text: "Hi" });
  await until(() => first.messages[1] && textOf(first.messages[1]));
  const reloaded = open(first.messages.slice(0, 1));
  const resuming = reloaded.resumeStream();
  await until(() => reloaded.messages[1]);
  await release(`${id}-1`);
  await Promise.all([sending, resuming]);
  for (const chat of [first, reloaded]) assert.equal(textOf(chat.messages[1]), (await latest()).text);
  assert.equal((await resume(id)).status, 204);

  const again = first.sendMessage({ text: "More" });
  await until(() => first.messages[3]);
  await stop(id);
  await again;
  assert.equal((await latest()).status, "cancelled");
});
