// Loaded into the AI SDK example's server. A message that is JSON becomes the simulator's script for its answer.

const realFetch = globalThis.fetch;

globalThis.fetch = (url, request) => {
  if (!url.endsWith("/v1/generations")) return realFetch(url, request);
  const body = JSON.parse(request.body);
  const { text } = body.request.messages.at(-1).content.at(-1);
  body.request.simulate = { rate: 0, delta_chars: 5, tools: [], ...(text.startsWith("{") ? JSON.parse(text) : { text: `Re: ${text}` }) };
  return realFetch(url, { ...request, body: JSON.stringify(body) });
};
