// Route handlers for a stock `useChat({ id, messages, resume: true })`. They take and return Fetch API
// objects, as Next.js, Hono and SvelteKit do. In each, check first that the user owns the chat.
//
//   GET    /api/chat/:id          load(id, before): the stored chat, a page at a time
//   POST   /api/chat              send(request)
//   GET    /api/chat/:id/stream   resume(id)
//   DELETE /api/chat/:id/stream   stop(id), since useChat's own stop() only closes its request

import { contentOf } from "./content.js";
import { relay, tidewire } from "./tidewire.js";

const REQUEST = { model: "claude-sonnet-5-6", max_tokens: 1024 };

export const load = withErrors(async (chatId, before) => {
  const query = new URLSearchParams({ format: "ai-sdk", ...(before && { before }) });
  return Response.json(await tidewire(`conversations/${encodeURIComponent(chatId)}?${query}`));
});

/** `options` go into the create, such as `run_tools`, or a `request` with a `system` prompt. */
export const send = withErrors(async (request, options = {}) => {
  const { id: chatId, messages, trigger, messageId } = await request.json();
  const answer = messages.findLast(({ role }) => role === "assistant");
  if (answer) await checkIsInChat(answer.id, chatId);
  if (answer === messages.at(-1)) return respond(answer);

  const asked = messages.slice(messages.indexOf(answer) + 1);
  const startsAfresh = trigger === "regenerate-message" || messageId !== undefined;
  const created = await tidewire("generations", {
    on_busy: "cancel_previous",
    on_interrupt: "restart",
    ...options,
    request: { ...REQUEST, ...options.request, messages: asked.map((message) => ({ role: "user", content: contentOf(message) })) },
    conversation: chatId,
    keep_request: true,
    // An answer's id is its generation's. Following the answer before makes an edit or a regenerate a branch.
    follows: answer?.id ?? (startsAfresh ? undefined : "latest"),
  });
  return relay(created.id);
});

/** The answer may have ended since the page loaded half of it, so it is replayed even if it has. */
export const resume = withErrors(async (chatId) => {
  const generation = await newest(chatId);
  return generation ? relay(generation.id) : new Response(null, { status: 204 });
});

export const stop = withErrors(async (chatId) => {
  const generation = await newest(chatId);
  if (generation) await tidewire(`generations/${generation.id}/cancel`, {});
  return new Response(null, { status: 204 });
});

/** Post the user's approvals and the browser's tool results, and go on with the same message. */
async function respond({ id, parts }) {
  const lastStep = parts.slice(parts.findLastIndex(({ type }) => type === "step-start"));
  for (const { callId, body } of lastStep.flatMap(answerIn)) {
    await tidewire(`generations/${id}/calls/${encodeURIComponent(callId)}`, body).catch((error) => {
      if (error.status !== 409) throw error; // another tab answered first, and the stream will show how
    });
  }
  return relay(id, parts.filter(({ type }) => type === "step-start").length);
}

function answerIn({ state, approval, toolMetadata, providerExecuted, output, errorText }) {
  if (state === "approval-responded") return { callId: approval.id, body: { approve: approval.approved, reason: approval.reason } };
  const callId = !providerExecuted && toolMetadata?.answerId;
  if (callId && state === "output-available") return { callId, body: { result: output ?? "" } };
  if (callId && state === "output-error") return { callId, body: { result: errorText, is_error: true } };
  return [];
}

/** The id comes from the browser, and your key could read any of your users' chats. */
async function checkIsInChat(id, chatId) {
  const { conversation } = await tidewire(`generations/${encodeURIComponent(id)}`);
  if (conversation !== chatId) throw Object.assign(new Error("That message isn't in this chat."), { status: 404 });
}

async function newest(chatId) {
  return (await tidewire(`generations?${new URLSearchParams({ conversation: chatId, limit: 1 })}`)).data[0];
}

/** useChat shows a failed response's text as its error. */
function withErrors(handler) {
  return (...values) =>
    handler(...values).catch((error) => {
      if (!error.status) throw error;
      return new Response(error.message, { status: error.status });
    });
}
