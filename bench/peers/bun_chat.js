// Bun's own fetch, Redis client and pub/sub, with no log, queue or authentication: the nearest thing to a floor.
// It emits a frame every 100 ms. A viewer names its room as its path, and a Redis message is a room and a frame.
import { RedisClient } from "bun";

const [port, redisUrl, upstream] = process.argv.slice(2);
const [publisher, subscriber] = [new RedisClient(redisUrl), new RedisClient(redisUrl)];
const headers = { "content-type": "application/json", "x-api-key": "simulated", "anthropic-version": "2023-06-01" };

async function generate({ room, request }) {
  let text = "";
  let timer = null;
  const emit = (frame) => publisher.publish("frames", `${room} ${JSON.stringify(frame)}`);
  const flush = () => {
    timer = text ? setTimeout(flush, 100) : null;
    if (text) emit({ text });
    text = "";
  };

  const response = await fetch(`${upstream}/v1/messages`, { method: "POST", headers, body: JSON.stringify({ ...request, stream: true }) });
  const decoder = new TextDecoder();
  let rest = "";
  for await (const bytes of response.body) {
    const lines = (rest + decoder.decode(bytes, { stream: true })).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (!line.startsWith("data: ")) continue;
      const { type, delta } = JSON.parse(line.slice(6));
      if (type === "content_block_delta") text += delta.text ?? delta.partial_json ?? delta.thinking ?? "";
    }
    if (!timer) flush();
  }
  clearTimeout(timer);
  emit({ text, type: "generation.completed" });
}

await subscriber.subscribe("frames", (message) => {
  const space = message.indexOf(" ");
  server.publish(message.slice(0, space), message.slice(space + 1));
});

const server = Bun.serve({
  port: Number(port),
  hostname: "127.0.0.1",
  idleTimeout: 75,
  async fetch(request) {
    if (request.method !== "POST") return void server.upgrade(request, { data: request.url.split("/").at(-1) });
    generate(await request.json());
    return new Response("{}");
  },
  websocket: { open: (socket) => void socket.subscribe(socket.data), message() {} },
});
