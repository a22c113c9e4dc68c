// Streams a live generation's text over the socket. If the socket is away, refreshes still bring the text.

import { watch } from "../client/index.js";
import { call } from "./api.js";
import { main } from "./page.js";

let current = null;

const target = () => main.querySelector("[data-stream]");

export const isStreaming = (region) =>
  current?.subscription?.state === "open" && region.querySelector("[data-stream]") !== null;

/** Follow whichever live generation the page shows. `onChange` is called when more than its text changes. */
export async function follow(onChange) {
  const id = target()?.dataset.stream;
  if (current?.id === id) return;
  current?.subscription?.close();
  const mine = (current = id ? { id } : null);
  if (!mine) return;

  const mint = async () => JSON.parse(await call("POST", "v1/tokens", { generation: id, view: "text" }));
  const access = await mint().catch(() => null);
  if (current !== mine) return;
  if (!access) {
    current = null; // the next refresh tries again
    return;
  }
  mine.subscription = watch(access.ws_url, {
    getToken: async () => (await mint()).token,
    onUpdate({ text }, events) {
      if (target()?.dataset.stream === id) target().textContent = text;
      if (events.some(({ type }) => type.startsWith("generation."))) onChange();
    },
    onError: onChange,
  });
}
