import assert from "node:assert/strict";
import { test } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { key, request, url } from "./system.js";

const client = new Anthropic({ baseURL: url, apiKey: key, timeout: 60_000 });

test("the SDK streams and creates", async () => {
  const script = { text: "High water.", thinking: "Hm.", tools: [[{ name: "f", input: { a: 1 } }]] };
  const streamed = await client.messages.stream(request(script)).finalMessage();
  const whole = await client.messages.create(request(script));
  for (const { content } of [streamed, whole]) {
    assert.deepEqual([content[0].thinking, content[1].text, content[2].input], ["Hm.", "High water.", { a: 1 }]);
  }
});

test("errors come in the SDK's own classes", async () => {
  await assert.rejects(client.messages.create(request({ faults: [{ status: 400 }] })), Anthropic.BadRequestError);
  const broken = request({ words: 50, faults: [{ kind: "cut", after_deltas: 2 }] });
  await assert.rejects(client.messages.stream(broken).finalMessage(), Anthropic.APIError);
});
