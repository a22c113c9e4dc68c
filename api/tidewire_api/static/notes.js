// What happened to an answer, in plain words.

const CAUSES = {
  overloaded_error: "Claude was overloaded",
  rate_limit_error: "Claude's rate limit was reached",
  api_error: "Claude reported an error",
  upstream_connection_error: "The connection to Claude broke",
  upstream_protocol_error: "Claude's stream couldn't be read",
  worker_lost_error: "The worker was lost",
  worker_shutdown_error: "The worker was shut down",
};
const REMEDIES = {
  retried: "so Tidewire asked again.",
  continued: "so the answer was continued from the break.",
  restarted: "so the answer was started again.",
};
const STOP_NOTES = {
  max_tokens: "This answer was cut off at its length limit.",
  model_context_window_exceeded: "This answer was cut off: the conversation is too long for the model.",
  refusal: "Claude declined to go on with this answer.",
};
const SILENCE_S = 3;

export const hasPlainCause = (error) => Object.hasOwn(CAUSES, error.type);

/** The line under an answer. */
export function statusNote({ status, error, stopReason, retrying, tools }, isBehindAnother, silentS) {
  if (status === "completed") return STOP_NOTES[stopReason] ?? "";
  if (status === "failed") return hasPlainCause(error) ? `${CAUSES[error.type]}, and the answer is unfinished.` : error.message;
  if (status === "cancelled") return "Stopped.";
  if (status === "requires_action") return "Waiting for an answer…";
  if (status === "queued") return isBehindAnother ? "Queued. It is sent when the answer above has ended." : "Queued…";
  if (retrying) return "Trying again…";
  if (tools.some(({ state }) => state === "running")) return "Running a tool…";
  return silentS ? `Claude has sent nothing for ${silentS} seconds. Still waiting…` : "Writing…";
}

/** The breaks and silences in one generation, which stay on the page after it has recovered. */
export class Incidents {
  #breaks = [];
  #silences = [];
  /** The break that no new text has followed yet. */
  #current = null;
  #inMessage = false;
  /** When text last came, or null while none is expected. */
  #heardAt = null;

  get notes() {
    const breaks = this.#breaks.map(({ type, remedy }) => `${CAUSES[type] ?? "The answer was interrupted"}, ${REMEDIES[remedy]}`);
    return [...new Set([...breaks, ...this.#silences])];
  }

  /** How long Claude has been silent in mid-answer, or 0 if that isn't worth saying. */
  get silentS() {
    const seconds = this.#heardAt === null ? 0 : Math.floor((performance.now() - this.#heardAt) / 1000);
    return seconds < SILENCE_S ? 0 : seconds;
  }

  /** A silence that is the socket's fault says nothing about Claude. */
  stopListening() {
    this.#heardAt = null;
  }

  record(events) {
    const { silentS } = this;
    if (silentS && events[0]?.delta?.text) this.#silences.push(`Claude was silent for over ${silentS} seconds, then went on.`);
    for (const event of events) this.#apply(event);
    this.#heardAt = events.at(-1)?.delta?.text ? performance.now() : null;
  }

  #apply(event) {
    switch (event.type) {
      case "generation.queued": // it follows a reset that only begins a replay
        this.#breaks = [];
        this.#current = null;
        this.#inMessage = false;
        break;
      case "message_start":
      case "content_block_delta":
        this.#inMessage = true;
        this.#current = null;
        break;
      case "message_stop":
        this.#inMessage = false;
        break;
      case "generation.retrying":
        this.#openBreak().type ??= event.error.type;
        break;
      case "generation.reset":
        this.#openBreak().remedy = "restarted";
    }
  }

  #openBreak() {
    if (!this.#current) this.#breaks.push((this.#current = { remedy: this.#inMessage ? "continued" : "retried" }));
    return this.#current;
  }
}
