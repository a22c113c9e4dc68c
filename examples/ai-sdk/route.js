// Route handlers for a stock `useChat({ id, resume: true })`. They take and return Fetch API objects,
// as Next.js, Hono and SvelteKit do. In each, check first that the user owns the chat.
//
//   POST   /api/chat              send(request)
//   GET    /api/chat/:id/stream   resume(id)
//   DELETE /api/chat/:id/stream   stop(id), since useChat's own stop() only closes its request

const { TIDEWIRE_URL, TIDEWIRE_API_KEY } = process.env;

function tidewire(path, body) {
  return fetch(`${TIDEWIRE_URL}/v1/generations${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${TIDEWIRE_API_KEY}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
  });
}

async function stream(id) {
  const { body, status } = await tidewire(`/${id}/events?format=ai-sdk`);
  const headers = { "content-type": "text/event-stream", "x-vercel-ai-ui-message-stream": "v1", "x-accel-buffering": "no" };
  return new Response(body, { status, headers });
}

async function running(chatId) {
  const { data } = await (await tidewire(`?${new URLSearchParams({ conversation: chatId, limit: 1 })}`)).json();
  return data.find((generation) => !generation.ended_at);
}

export async function send(request) {
  const { id, messages } = await request.json();
  const turns = messages
    .map(({ role, parts }) => ({ role, content: parts.map((part) => (part.type === "text" ? part.text : "")).join("") }))
    .filter(({ content }) => content.trim());
  const created = await tidewire("", {
    request: { model: "claude-sonnet-5-6", max_tokens: 1024, messages: turns },
    conversation: id,
    on_busy: "cancel_previous",
    on_interrupt: "restart",
  });
  return created.ok ? stream((await created.json()).id) : new Response(created.body, { status: created.status });
}

export async function resume(chatId) {
  const generation = await running(chatId);
  return generation ? stream(generation.id) : new Response(null, { status: 204 });
}

export async function stop(chatId) {
  const generation = await running(chatId);
  if (generation) await tidewire(`/${generation.id}/cancel`, {});
  return new Response(null, { status: 204 });
}
