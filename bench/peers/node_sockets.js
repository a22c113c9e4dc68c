// Socket.IO with its Redis adapter. A viewer names its room as it connects.
import { createAdapter } from "@socket.io/redis-adapter";
import { createServer } from "node:http";
import { Redis } from "ioredis";
import { Server } from "socket.io";

const [port, redisUrl] = process.argv.slice(2);
const http = createServer();
const io = new Server(http, { adapter: createAdapter(new Redis(redisUrl), new Redis(redisUrl)), transports: ["websocket"] });
io.engine.on("connection", (raw) => setImmediate(() => (raw.request = null))); // its docs' advice for memory
io.on("connection", (socket) => socket.join(socket.handshake.auth.room));
http.listen({ port: Number(port), host: "127.0.0.1", backlog: 16384 });
