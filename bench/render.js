// Milliseconds to put an answer through the client's fold and the page's renderer, laid out at each frame.
async (tokens) => {
  const { GenerationBuilder } = await import("./static/client/generation.js");
  const { Incidents } = await import("./static/notes.js");
  const { Turn } = await import("./static/turn.js");
  const builder = new GenerationBuilder("g");
  const turn = new Turn({ toHtml: () => new Promise(() => {}) }, new Incidents());
  document.getElementById("turns").replaceChildren(turn.element);

  function show(event) {
    const generation = builder.add([event]);
    turn.update(generation, false);
    return generation.text.length + turn.element.offsetHeight;
  }

  const started = performance.now();
  // With a stop reason, the page shows text at once and doesn't type it out.
  show({ type: "message_start", message: { content: [], stop_reason: "end_turn" } });
  show({ type: "content_block_start", index: 0, content_block: { type: "text", text: "" } });
  for (let n = 0; n < tokens / 20; n++) {
    const text = `The tide turns twice a day, and the harbour follows it out and in again, slowly${n % 6 ? " " : "\n"}`;
    show({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } });
  }
  return performance.now() - started;
};
