// Frames against time: a bar for each, as tall as its text is long, and a line for each disturbance.

const SPAN_MS = 10_000;
const AXIS_PX = 16;

export class Plot {
  #canvas;
  #marks = [];
  #now = 0;
  #moving = false;
  #drawing = false;

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  /** The plot scrolls only while an answer is arriving, so the last one can still be read. */
  add(mark, moving = this.#moving) {
    this.#now = performance.now();
    this.#marks.push({ ...mark, at: this.#now });
    this.#moving = moving;
    this.#schedule();
  }

  #schedule() {
    if (this.#drawing) return;
    this.#drawing = true;
    requestAnimationFrame(() => {
      this.#drawing = false;
      if (this.#moving) this.#now = performance.now();
      this.#draw();
      if (this.#moving) this.#schedule();
    });
  }

  #draw() {
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    const { color, caretColor, borderTopColor } = getComputedStyle(canvas);
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    const floor = height - AXIS_PX;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui";
    pen.fillStyle = borderTopColor;
    pen.fillRect(0, floor, width, 1);
    pen.fillText("10 s ago", 0, height - 2);
    pen.textAlign = "right";
    pen.fillText("now", width, height - 2);

    this.#marks = this.#marks.filter(({ at }) => at > this.#now - SPAN_MS);
    const most = this.#marks.reduce((largest, { size = 0 }) => Math.max(largest, size), 40);
    for (const { at, size, label } of this.#marks) {
      const x = (width - 2) * (1 - (this.#now - at) / SPAN_MS);
      const tall = label ? floor : Math.max(2, (floor - 14) * Math.sqrt(size / most));
      pen.fillStyle = label ? caretColor : color;
      pen.fillRect(x, floor - tall, label ? 1 : 2, tall);
      if (label) pen.fillText(label, x - 3, 10);
    }
  }
}
