// Milliseconds to put an answer through the client's fold and the page's renderer, laid out at each frame.
async (tokens) => {
  const { Generation } = await import("./static/client/index.js");
  const { Turn } = await import("./static/turn.js");
  const [generation, turn] = [new Generation("g"), new Turn()];
  document.getElementById("turns").replaceChildren(turn.element);

  function show(event) {
    generation.apply(event);
    turn.update(generation, [event]);
    return generation.text.length + turn.element.offsetHeight;
  }

  const started = performance.now();
  show({ type: "message_start", message: { content: [] } });
  show({ type: "content_block_start", index: 0, content_block: { type: "text", text: "" } });
  for (let n = 0; n < tokens / 20; n++) {
    const text = `The tide turns twice a day, and the harbour follows it out and in again, slowly${n % 6 ? " " : "\n"}`;
    show({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } });
  }
  return performance.now() - started;
};
