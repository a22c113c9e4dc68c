// Reads Claude's stream with Anthropic's SDK, in its cheapest form, and emits a frame every 100 ms.
import Anthropic from "@anthropic-ai/sdk";
import { Emitter } from "@socket.io/redis-emitter";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Redis } from "ioredis";

const [port, redisUrl, baseURL] = process.argv.slice(2);
const claude = new Anthropic({ baseURL, apiKey: "simulated" });
const emitter = new Emitter(new Redis(redisUrl, { enableAutoPipelining: true }));

async function generate({ room, request }) {
  const viewers = emitter.to(room);
  let text = "";
  let timer = null;
  const flush = () => {
    timer = text ? setTimeout(flush, 100) : null;
    if (text) viewers.emit("frame", { text });
    text = "";
  };
  for await (const event of await claude.messages.create({ ...request, stream: true })) {
    if (event.type !== "content_block_delta") continue;
    text += event.delta.text ?? event.delta.partial_json ?? event.delta.thinking ?? "";
    if (!timer) flush();
  }
  clearTimeout(timer);
  viewers.emit("frame", { text, type: "generation.completed" });
}

createServer({ keepAliveTimeout: 75_000 }, async (request, response) => {
  generate(await json(request));
  response.end("{}");
}).listen(Number(port), "127.0.0.1");
