// The timeline: a lane for each thread, its calls by depth, and arrows for messages.

import { button, card, colour, element, fill, freshPen, hint, onKeys, onWidth, readout } from "page/dom";
import { Run } from "page/run";
import { amount, clamp, count, largest, range, sum } from "page/units";

const [GUTTER, AXIS, ROW, LANE_GAP] = [130, 24, 16, 8];
/** How much of the window's height is taken by what is above and below the lanes. */
const SURROUNDINGS = 250;
const SHADES = 4;
/** More arrows than this would hide the calls. */
const MOST_ARROWS = 300;
const NARROWEST_NS = 100;

class Chart {
  /** @param {Run} run @param {Timeline} timeline */
  constructor(run, timeline) {
    this.run = run;
    this.timeline = timeline;
    this.from = 0;
    this.span = Math.max(timeline.endNs, NARROWEST_NS);
    this.whole = this.span;
    const depths = timeline.lanes.map((lane) => largest(lane.depth) + 1);
    const height = (/** @type {number} */ most) => sum(depths.map((depth) => Math.min(depth, most) * ROW + LANE_GAP));
    let most = largest(depths);
    while (most > 1 && height(most) > innerHeight - SURROUNDINGS) most--;
    /** All lanes fit in the window. A lane's last row shows the innermost of the calls that have no room. */
    this.rows = depths.map((depth) => Math.min(depth, most));
    /** By lane, how many callers are left out because they fill the view. */
    this.skipped = depths.map(() => 0);
    this.tops = [AXIS];
    for (const [lane, rows] of this.rows.entries()) this.tops.push(this.tops[lane] + rows * ROW + LANE_GAP);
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
      this.lane = clamp(this.lane + step, 0, this.rows.length - 1);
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
      const lane = clamp(this.tops.findIndex((top) => top > event.offsetY) - 1, 0, this.rows.length - 1);
      this.describe(lane, this.timeAt(event.offsetX), Math.max(0, Math.floor((event.offsetY - this.tops[lane]) / ROW)));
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
    for (const lane of this.rows.keys()) this.drawLane(pen, x, lane);
    this.drawMessages(pen, x);
    this.describe(this.lane, this.from + span / 2, Number.POSITIVE_INFINITY);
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

  /** @param {number} at @param {number} depth */
  rowOf(at, depth) {
    return clamp(depth - this.skipped[at], 0, this.rows[at] - 1);
  }

  /**
   * The calls that cover the middle of a pixel, callers first. So the colours keep their shares at any zoom.
   * @param {Lane} lane @param {(time: number) => number} x
   */
  visible(lane, x) {
    const found = [];
    const width = this.canvas.clientWidth;
    const edge = (/** @type {number} */ time) =>
      Math.round(clamp(x(time), GUTTER, width) * devicePixelRatio) / devicePixelRatio;
    for (let call = lane.depth.length - 1; call >= 0; call--) {
      const [left, right] = [edge(lane.start[call]), edge(lane.start[call] + lane.length[call])];
      if (right > left) found.push({ id: lane.function[call], depth: lane.depth[call], left, width: right - left });
    }
    return found;
  }

  /** @param {CanvasRenderingContext2D} pen @param {(time: number) => number} x @param {number} at */
  drawLane(pen, x, at) {
    const lane = this.timeline.lanes[at];
    const { categories, functions } = this.run.data;
    const shades = (/** @type {number} */ kind) =>
      range(SHADES).map((shade) => `color-mix(in srgb, ${colour(`category-${kind}`)}, white ${12 * shade}%)`);
    const [fills, ink, calls] = [range(categories.length).map(shades), colour("ink"), this.visible(lane, x)];
    const filling = calls.filter((call) => call.width >= this.canvas.clientWidth - GUTTER).length;
    const excess = largest(calls.map((call) => call.depth)) + 1 - this.rows[at];
    this.skipped[at] = Math.max(0, Math.min(filling - 1, excess));
    for (const [index, { id, depth, left, width }] of calls.entries()) {
      if (depth < this.skipped[at]) continue;
      const row = this.rowOf(at, depth);
      const top = this.tops[at] + row * ROW;
      pen.fillStyle = fills[functions.category[id]][id % SHADES];
      pen.fillRect(left, top, width > 4 ? width - 1 : width, ROW - 1);
      if (width < 36 || (row === this.rows[at] - 1 && calls[index + 1]?.depth > depth)) continue;
      const [name, room] = [this.run.briefName(id), Math.floor((width - 8) / 6.8)];
      pen.fillStyle = ink;
      pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, left + 4, top + ROW / 2, width - 8);
    }
    for (const [from, to] of lane.gaps) {
      const left = Math.max(GUTTER, x(from));
      if (x(to) <= left) continue;
      pen.fillStyle = colour("line");
      pen.fillRect(left, this.tops[at], x(to) - left, this.rows[at] * ROW);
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
    pen.globalAlpha = seen.length > MOST_ARROWS / 4 ? 0.35 : 0.7;
    const point = (/** @type {Place} */ [lane, depth, time]) => [
      x(time),
      this.tops[lane] + (this.rowOf(lane, depth) + 0.5) * ROW,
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

  /**
   * Names the innermost call at `time` that is not below `row`.
   * @param {number} at @param {number} time @param {number} row
   */
  describe(at, time, row) {
    const lane = this.timeline.lanes[at];
    const call = lane.start.findIndex(
      (start, it) => this.rowOf(at, lane.depth[it]) <= row && start <= time && time <= start + lane.length[it],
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
    run.data.functions.values[0].estimated.includes(1) && "Untimed calls are not in a trace.",
    lanes.length < threads &&
      `These are the first ${lanes.length} of ${count(threads)} threads; --rank exports others.`,
    shortestNs > 0 && `Calls shorter than ${amount(shortestNs, "ns")} are left out.`,
    lanes.some((lane, at) => largest(lane.depth) >= chart.rows[at]) && "A lane's last row shows the innermost call.",
    messageStep > 1 && `One message in ${count(messageStep)} is drawn.`,
  ];
  const tools = element(
    "span",
    { class: "choice" },
    new Run(run.data, 0).legend(),
    button("Zoom in", () => chart.zoom(0.5)),
    button("Zoom out", () => chart.zoom(2)),
  );
  return card("Timeline", tools, hint(notes.filter(Boolean).join(" ")), chart.readout, chart.canvas);
}
