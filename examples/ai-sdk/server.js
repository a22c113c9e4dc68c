// Stands in for your framework: it serves page.jsx, and passes its requests to route.js.
//
//   npm install
//   TIDEWIRE_URL=... TIDEWIRE_API_KEY=... node examples/ai-sdk/server.js 3000

import { createServer } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { load, resume, send, stop } from "./route.js";

// `book_berth` is a tool of `tidewire dev` that needs approval. `time_zone` runs in the browser.
const TOOLS = {
  run_tools: ["book_berth"],
  client_tools: ["time_zone"],
  request: { tools: [{ name: "time_zone", description: "The user's time zone.", input_schema: { type: "object" } }] },
};
const PAGE = `<!doctype html><meta charset="utf-8"><title>Chat</title>
<style>body { max-width: 44rem; margin: auto; font-family: system-ui } .user { text-align: right } .text { white-space: pre-wrap } img { max-width: 12rem }</style>
<div id="chat"></div><script src="/page.js"></script>`;

const entry = fileURLToPath(new URL("page.jsx", import.meta.url));
const [script] = buildSync({ entryPoints: [entry], bundle: true, minify: true, jsx: "automatic", write: false }).outputFiles;

function route(incoming) {
  const { method, url } = incoming;
  const { pathname, searchParams } = new URL(url, "http://localhost");
  const [, chatId, stream] = pathname.match(/^\/api\/chat\/([\w-]+)(\/stream)?$/) ?? [];
  if (stream) return method === "DELETE" ? stop(chatId) : resume(chatId);
  if (chatId) return load(chatId, searchParams.get("before"));
  if (method === "POST") return send(new Request("http://localhost", { method, body: incoming, duplex: "half" }), TOOLS);
  return pathname === "/page.js" ? new Response(script.text) : new Response(PAGE, { headers: { "content-type": "text/html" } });
}

createServer(async (incoming, outgoing) => {
  try {
    const response = await route(incoming);
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    await pipeline(response.body ? Readable.fromWeb(response.body) : [], outgoing);
  } catch (error) {
    if (!outgoing.headersSent) outgoing.writeHead(500).end(error.message);
  }
}).listen(Number(process.argv[2] ?? 3000), "127.0.0.1");
