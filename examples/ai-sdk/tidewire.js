// Calls to Tidewire that ride out a restart of its API.

import { createUIMessageStreamResponse, parseJsonEventStream, uiMessageChunkSchema } from "ai";

const { TIDEWIRE_URL, TIDEWIRE_API_KEY } = process.env;
const TRIES = 60;

const pause = () => new Promise((resolve) => setTimeout(resolve, 1000));

async function call(path, { body, signal }) {
  // With one key for all its tries, a create is never made twice.
  const headers = { authorization: `Bearer ${TIDEWIRE_API_KEY}`, "idempotency-key": crypto.randomUUID() };
  const request = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal };
  for (let tries = 0; tries < TRIES && !signal?.aborted; tries++) {
    const response = await fetch(`${TIDEWIRE_URL}/v1/${path}`, request).catch(() => null);
    if (response?.ok) return response;
    if (response?.status < 500) throw Object.assign(new Error((await response.json()).error.message), { status: response.status });
    await pause();
  }
  throw Object.assign(new Error("Tidewire can't be reached."), { status: 503 });
}

export async function tidewire(path, body) {
  return (await call(path, { body })).json();
}

/** Stream a generation to useChat, leaving out the first `after` steps. */
export function relay(id, after = 0) {
  const hangUp = new AbortController();
  const chunks = chunksOf(id, after, hangUp.signal);
  const stream = new ReadableStream({
    async pull(controller) {
      const { done, value } = await chunks.next().catch((error) => ({ value: { type: "error", errorText: error.message } }));
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: () => hangUp.abort(),
  });
  return createUIMessageStreamResponse({ stream });
}

/** After a break, the step that was under way is undone and read again. */
async function* chunksOf(id, after, signal) {
  let steps = after;
  for (;;) {
    const finishedSteps = Math.max(after, steps - 1);
    const { body } = await call(`generations/${id}/events?format=ai-sdk&after=${finishedSteps}`, { signal });
    let mustUndo = steps > finishedSteps;
    try {
      for await (const { value: chunk } of parseJsonEventStream({ stream: body, schema: uiMessageChunkSchema })) {
        if (chunk.type === "start-step" && !mustUndo) steps++;
        yield chunk.type === "start-step" && mustUndo ? { type: "reset-step" } : chunk;
        if (chunk.type === "start-step") mustUndo = false;
        if (["finish", "error", "abort"].includes(chunk.type)) return;
      }
    } catch {
      // The connection broke, which is handled like an end that came too early.
    }
    await pause();
  }
}
