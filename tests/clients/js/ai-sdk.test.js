import assert from "node:assert/strict";
import { test } from "node:test";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport } from "ai";
import { api, create, ended, key, until, url } from "./system.js";

const textOf = (message) => message.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
const toolStates = (message) => message.parts.filter((part) => part.toolCallId).map(({ state }) => state);

/** A script whose answer is one finished message. */
function whole(content, stop_reason = "end_turn") {
  const events = [{ type: "message_start", message: { content, stop_reason } }, { type: "message_stop" }];
  return { sse: events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("") };
}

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
  const { answer } = await chatOn(await create(whole(content)));
  assert.deepEqual(answer.parts.map(({ type }) => type), ["step-start", "tool-web_search", "source-url", "text", "source-document"]);
});

test("an approval is shown to a text view, and has an id of its own when upstream repeats one", async () => {
  const tools = [1, 2].map((order) => [{ name: "refund", id: "refund:0", input: { order } }]);
  for (const view of ["full", "text"]) {
    const { id, events_url } = await create({ tools }, { run_tools: ["refund"], viewer: { view, can_respond: true } });
    const steps = () => chat.messages[1]?.parts.filter(({ type }) => type === "step-start").length ?? 0;
    const chat = new Chat({ transport: new DefaultChatTransport({ fetch: () => fetch(`${events_url}&format=ai-sdk&after=${steps()}`) }) });
    await chat.sendMessage({ text: "Hi" });
    for (const [order, approve] of [[1, true], [2, false]]) {
      const { input, approval } = chat.messages[1].parts.find(({ state }) => state === "approval-requested");
      assert.deepEqual(input, { order });
      await api(`generations/${id}/calls/${approval.id}`, { approve });
      await chat.sendMessage();
    }
    assert.deepEqual([chat.messages.length, toolStates(chat.messages[1])], [2, ["output-available", "output-denied"]]);
  }
});

test("a failure is the chat's error", async () => {
  const { chat } = await chatOn(await create({ faults: [{ status: 400 }] }));
  assert.match(chat.error.message, /Simulated/);
});

test("a server's tool that failed, or never answered, ends as an error", async () => {
  const content = [
    { type: "server_tool_use", id: "s1", name: "web_search", input: {} },
    { type: "web_search_tool_result", tool_use_id: "s1", content: { type: "web_search_tool_result_error", error_code: "max_uses_exceeded" } },
    { type: "mcp_tool_use", id: "s2", name: "remote", input: {} },
    { type: "mcp_tool_result", tool_use_id: "s2", is_error: true, content: [{ type: "text", text: "No such port." }] },
    { type: "server_tool_use", id: "s3", name: "web_fetch", input: {} },
  ];
  const { answer } = await chatOn(await create(whole(content, "max_tokens")));
  assert.deepEqual(toolStates(answer), ["output-error", "output-error", "output-error"]);
  assert.deepEqual(answer.parts.slice(1, 3).map(({ errorText }) => errorText), ["max_uses_exceeded", "No such port."]);
});

test("a call that was cut off ends as an error, and the browser isn't asked to run it", async () => {
  const script = { text: "One.", tools: [[{ name: "f", input: { a: "long enough to be cut" } }]], delta_chars: 4 };
  for (const ending of [{ faults: [{ kind: "cut", after_events: 6 }] }, { stop_reason: "refusal" }]) {
    const { answer } = await chatOn(await create({ ...script, ...ending }), { onToolCall: () => assert.fail("it is no call") });
    assert.deepEqual(toolStates(answer), ["output-error"]);
  }
});

test("a worker's tool that is stopped while it runs ends as an error", async () => {
  const created = await create({ tools: [[{ name: "charge", input: { seconds: 3 } }]] }, { run_tools: ["charge"] });
  const chatting = chatOn(created);
  await until(async () => (await api(`generations/${created.id}`)).message?.stop_reason);
  await api(`generations/${created.id}/cancel`, {});
  const { answer } = await chatting;
  assert.deepEqual([toolStates(answer), answer.metadata.status], [["output-error"], "cancelled"]);
});
