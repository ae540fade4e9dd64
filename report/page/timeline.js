// The timeline: a lane for each thread, its calls by depth, and arrows for messages.

import { button, card, colour, element, fill, freshPen, hint, onKeys, onWidth, readout } from "page/dom";
import { amount, clamp, count, largest, range, sum } from "page/units";

/** @import { Run } from "page/run" */

const [GUTTER, AXIS, LANE_GAP] = [130, 24, 10];
const MOST_DEPTH = 32;
const MOST_LABELLED_ROWS = 160;
/** More arrows than this would hide the calls. */
const MOST_ARROWS = 400;
const NARROWEST_NS = 100;

class Chart {
  /** @param {Run} run @param {Timeline} timeline */
  constructor(run, timeline) {
    this.run = run;
    this.timeline = timeline;
    this.from = 0;
    this.span = Math.max(timeline.endNs, NARROWEST_NS);
    this.whole = this.span;
    this.depths = timeline.lanes.map((lane) => Math.min(MOST_DEPTH, largest(lane.depth) + 1));
    this.rowPixels = sum(this.depths) > MOST_LABELLED_ROWS ? 6 : 15;
    this.tops = [AXIS];
    for (const [lane, depth] of this.depths.entries())
      this.tops.push(this.tops[lane] + depth * this.rowPixels + LANE_GAP);
    /** The lane that the keyboard reads. */
    this.lane = 0;
    this.readout = readout();
    this.canvas = element("canvas", {
      class: "timeline",
      tabindex: "0",
      role: "application",
      "aria-label": "Timeline",
      style: `height:${this.tops.at(-1)}px`,
    });
    this.listen();
  }

  listen() {
    const { canvas } = this;
    const toLane = (/** @type {number} */ step) => {
      this.lane = clamp(this.lane + step, 0, this.depths.length - 1);
      this.show(this.from, this.span);
    };
    onWidth(canvas, () => this.show(this.from, this.span));
    onKeys(canvas, {
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      ArrowLeft: () => this.show(this.from - this.span / 10, this.span),
      ArrowRight: () => this.show(this.from + this.span / 10, this.span),
      ArrowUp: () => toLane(-1),
      ArrowDown: () => toLane(1),
      Escape: () => this.show(0, this.whole),
    });
    canvas.addEventListener("wheel", (event) => {
      if (event.offsetX < GUTTER) return;
      event.preventDefault();
      this.zoom(event.deltaY > 0 ? 1.3 : 1 / 1.3, this.timeAt(event.offsetX));
    });
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons) return this.show(this.timeAt(GUTTER - event.movementX), this.span);
      const lane = clamp(this.tops.findIndex((top) => top > event.offsetY) - 1, 0, this.depths.length - 1);
      this.describe(lane, this.timeAt(event.offsetX), (event.offsetY - this.tops[lane]) / this.rowPixels);
    });
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + ((x - GUTTER) * this.span) / (this.canvas.clientWidth - GUTTER);
  }

  /** @param {number} factor @param {number} fixed The time that stays in its place. */
  zoom(factor, fixed = this.from + this.span / 2) {
    const span = clamp(this.span * factor, NARROWEST_NS, this.whole);
    this.show(fixed - ((fixed - this.from) * span) / this.span, span);
  }

  /** @param {number} from @param {number} span */
  show(from, span) {
    [this.from, this.span] = [clamp(from, 0, this.whole - span), span];
    const pen = freshPen(this.canvas);
    const scale = (this.canvas.clientWidth - GUTTER) / span;
    const x = (/** @type {number} */ time) => GUTTER + (time - this.from) * scale;
    this.drawAxes(pen, x);
    pen.rect(GUTTER, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    pen.clip();
    for (const lane of this.depths.keys()) this.drawLane(pen, x, lane);
    this.drawMessages(pen, x);
    this.describe(this.lane, this.from + span / 2, MOST_DEPTH);
  }

  /** @param {CanvasRenderingContext2D} pen @param {(time: number) => number} x */
  drawAxes(pen, x) {
    const power = 10 ** Math.floor(Math.log10(this.span / 5));
    const step = power * ([1, 2, 5].find((factor) => this.span / (power * factor) <= 10) ?? 10);
    const decimals = clamp(9 - Math.floor(Math.log10(step)), 0, 9);
    const [line, text] = [colour("line"), colour("muted")];
    for (let time = Math.ceil(this.from / step) * step; time < this.from + this.span; time += step) {
      pen.fillStyle = line;
      pen.fillRect(x(time), 0, 1, this.canvas.clientHeight);
      pen.fillStyle = text;
      pen.fillText(`${(time / 1e9).toFixed(decimals)} s`, x(time) + 4, AXIS / 2);
    }
    for (const [at, lane] of this.timeline.lanes.entries()) pen.fillText(lane.name, 0, this.tops[at] + 8, GUTTER - 8);
  }

  /** @param {CanvasRenderingContext2D} pen @param {(time: number) => number} x @param {number} at */
  drawLane(pen, x, at) {
    const lane = this.timeline.lanes[at];
    const { categories, functions } = this.run.data;
    const [fills, ink] = [range(categories.length).map((kind) => colour(`category-${kind}`)), colour("ink")];
    // The calls of one depth come in order of time, so one that ends in a pixel that is painted can be skipped.
    const painted = new Array(this.depths[at]).fill(GUTTER);
    for (const [call, depth] of lane.depth.entries()) {
      const left = Math.max(GUTTER, x(lane.start[call]));
      const right = Math.min(this.canvas.clientWidth, x(lane.start[call] + lane.length[call]));
      if (depth >= MOST_DEPTH || right < left || right <= painted[depth]) continue;
      const [id, top, width] = [lane.function[call], this.tops[at] + depth * this.rowPixels, right - left];
      painted[depth] = Math.max(right, left + 1);
      pen.fillStyle = fills[functions.category[id]];
      pen.fillRect(left, top, width > 4 ? width - 1 : Math.max(1, width), this.rowPixels - 1);
      if (width < 40 || this.rowPixels < 14) continue;
      pen.fillStyle = ink;
      pen.fillText(this.run.briefName(id).slice(0, width / 7.5), left + 4, top + this.rowPixels / 2, width - 8);
    }
    for (const [from, to] of lane.gaps) {
      const left = Math.max(GUTTER, x(from));
      if (x(to) <= left) continue;
      pen.fillStyle = colour("line");
      pen.fillRect(left, this.tops[at], x(to) - left, this.depths[at] * this.rowPixels);
      pen.fillStyle = colour("text");
      pen.fillText("not recorded", left + 4, this.tops[at] + 8);
    }
  }

  /** @param {CanvasRenderingContext2D} pen @param {(time: number) => number} x */
  drawMessages(pen, x) {
    const seen = this.timeline.messages.filter(
      ([[, , sent], [, , received]]) => received >= this.from && sent <= this.from + this.span,
    );
    pen.fillStyle = pen.strokeStyle = colour("text");
    if (seen.length > MOST_ARROWS) return;
    pen.globalAlpha = 0.6;
    const point = (/** @type {Place} */ [lane, depth, time]) => [
      x(time),
      this.tops[lane] + (Math.min(depth, this.depths[lane] - 1) + 0.5) * this.rowPixels,
    ];
    for (const message of seen) {
      const [[tailX, tailY], [tipX, tipY]] = message.map(point);
      const angle = Math.atan2(tipY - tailY, tipX - tailX);
      pen.beginPath();
      pen.moveTo(tailX, tailY);
      pen.lineTo(tipX, tipY);
      pen.stroke();
      pen.beginPath();
      pen.moveTo(tipX, tipY);
      for (const side of [-0.4, 0.4]) pen.lineTo(tipX - 7 * Math.cos(angle + side), tipY - 7 * Math.sin(angle + side));
      pen.fill();
    }
  }

  /** Names the innermost call at `time` that is no deeper than `depth`. @param {number} at @param {number} time @param {number} depth */
  describe(at, time, depth) {
    const lane = this.timeline.lanes[at];
    const call = lane.start.findIndex(
      (start, it) => lane.depth[it] <= depth && start <= time && time <= start + lane.length[it],
    );
    const place = `${lane.name} at ${(time / 1e9).toFixed(6)} s: `;
    if (call < 0) return fill(this.readout, `${place}no call`);
    fill(this.readout, `${place}${amount(lane.length[call], "ns")} in `, this.run.link(lane.function[call]));
  }
}

/** @param {Run} run @param {Timeline} timeline */
export function timelineView(run, timeline) {
  const chart = new Chart(run, timeline);
  const { lanes, threads, shortestNs, messageStep, messages } = timeline;
  const notes = [
    "The wheel, + and - zoom; dragging and the arrow keys move; Escape shows all.",
    messages.length > MOST_ARROWS && "Messages appear as you zoom in.",
    run.data.functions.values[0].estimated.includes(1) && "Hot, short calls that were only counted are not in a trace.",
    lanes.length < threads &&
      `These are the first ${lanes.length} of ${count(threads)} threads; --rank exports others.`,
    shortestNs > 0 && `Calls shorter than ${amount(shortestNs, "ns")} are left out.`,
    lanes.some((lane) => largest(lane.depth) >= MOST_DEPTH) && `Calls deeper than ${MOST_DEPTH} are not drawn.`,
    messageStep > 1 && `One message in ${count(messageStep)} is drawn.`,
  ];
  const tools = element(
    "span",
    { class: "choice" },
    button("Zoom in", () => chart.zoom(0.5)),
    button("Zoom out", () => chart.zoom(2)),
  );
  return card("Timeline", tools, hint(notes.filter(Boolean).join(" ")), chart.readout, chart.canvas);
}
