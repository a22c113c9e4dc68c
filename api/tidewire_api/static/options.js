// The side panel's choices, and the create that they make of a question.

import { byId } from "./dom.js";

const CONTROLS = ["model", "thinking", "tool", "approval-tool", "fault", "on-interrupt"];
const TOOLS = { "approval-tool": "book_berth", tool: "tide_times" };
const OVERLOAD = { status: 529, headers: { "retry-after": "1" } };
const MID_ANSWER_FAULTS = {
  cut: { kind: "cut", after_deltas: 14 },
  error: { kind: "error", after_deltas: 14 },
  stall: { kind: "stall", after_deltas: 14, seconds: 4 },
};
// `display` may hold 64 KiB of JSON, in which a character takes up to six bytes.
const DISPLAYED_CHARS = 10_000;

export const randomName = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export function rememberOptions() {
  for (const control of CONTROLS.map(byId)) {
    const [name, field] = [`tidewire-${control.id}`, control.type === "checkbox" ? "checked" : "value"];
    control[field] = JSON.parse(localStorage.getItem(name)) ?? control[field];
    control.oninput = () => localStorage.setItem(name, JSON.stringify(control[field]));
  }
}

/** `dev` is "simulated", "live" or null. A choice that this server doesn't offer is left out. */
export function createBody(question, dev) {
  const tools = Object.keys(TOOLS).filter((id) => dev && byId(id).checked).map((id) => TOOLS[id]);
  const fault = dev === "simulated" && byId("fault").value;
  const request = {
    model: byId("model").value.trim(),
    max_tokens: 4096,
    messages: [{ role: "user", content: question }],
    ...(byId("thinking").checked && { thinking: { type: "adaptive" } }),
    ...(fault && { simulate: { key: randomName(), faults: faultsFor(fault, tools.length > 0) } }),
  };
  const isLong = question.length > DISPLAYED_CHARS;
  const display = isLong ? { question: `${question.slice(0, DISPLAYED_CHARS).toWellFormed()}…`, shortened: true } : { question };
  return { request, display, run_tools: tools, keep_request: true, on_interrupt: dev ? byId("on-interrupt").value : "fail" };
}

function faultsFor(name, withTools) {
  if (name === "overload") return [OVERLOAD, OVERLOAD];
  // With a tool, the first request only makes the call, and the answer comes in the second.
  return withTools ? [null, MID_ANSWER_FAULTS[name]] : [MID_ANSWER_FAULTS[name]];
}
