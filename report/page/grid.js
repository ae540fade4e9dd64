// The heat map and the message matrix. plotly.js draws and zooms them; this adds a cursor for the keyboard.

import { colour, element, fill, onKeys, onWidth, readout, unpack } from "page/dom";
import { clamp, largest, range } from "page/units";

/**
 * @typedef {object} Cells
 * @property {string} title
 * @property {string[]} rowLabels
 * @property {string[]} columnLabels
 * @property {number} rowPixels
 * @property {(row: number, column: number) => number | null} level From 0 to 1; `null` leaves the cell empty.
 * @property {(row: number, column: number) => string} figure
 * @property {(row: number, column: number) => (Node | string)[]} describe
 * @property {[low: string, high: string]} scale
 * @property {[row: number, column: number]} start Where the cursor is at first.
 */

const PIXELS = { character: 7.2, top: 26, bottom: 8, row: 18, figure: 62 };
const LONGEST_LABEL = 36;

// The first view takes its place in the document.
const packedPlotly = document.getElementById("plotly");
/** @type {Promise<void> | undefined} */
let loaded;

/** The library takes a second to start, so only these two views do that. */
function loadPlotly() {
  loaded ??= unpack(packedPlotly)
    .text()
    .then((source) => document.head.append(element("script", {}, source)));
  return loaded;
}

/** plotly.js reads markup in a label, and merges rows whose labels are equal. @param {string[]} labels */
function asText(labels) {
  const seen = new Set();
  return labels.map((label) => {
    let text = label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL - 1)}…` : label;
    while (seen.has(text)) text += "\u200b";
    seen.add(text);
    return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  });
}

/** The pixels that the longest takes. @param {string[]} labels */
const roomFor = (labels) =>
  24 + PIXELS.character * Math.min(LONGEST_LABEL, largest(labels.map((label) => label.length)));

class Grid {
  /** @param {Cells} cells */
  constructor(cells) {
    this.cells = cells;
    this.counts = [cells.rowLabels.length, cells.columnLabels.length];
    /** The cursor's row and column. @type {number[]} */
    this.place = cells.start;
    this.left = roomFor(cells.rowLabels);
    this.height = this.counts[0] * cells.rowPixels;
    /** @type {Plot | undefined} */
    this.plot = undefined;
    this.status = readout();
    this.cursor = element("div", { class: "cursor" });
    this.holder = element("div", {
      "aria-hidden": "true",
      style: `height:${PIXELS.top + this.height + PIXELS.bottom}px`,
    });
    const label = `${cells.title}. The arrow keys read the cells.`;
    const attributes = { class: "cells", tabindex: "0", role: "application", "aria-label": label, "aria-busy": "true" };
    this.frame = element("div", attributes, this.holder, this.cursor);
    const step = (/** @type {number} */ down, /** @type {number} */ right) => () => {
      this.move([this.place[0] + down, this.place[1] + right]);
      if (this.cursor.hidden) this.zoom(1);
    };
    onKeys(this.frame, {
      ArrowUp: step(-1, 0),
      ArrowDown: step(1, 0),
      ArrowLeft: step(0, -1),
      ArrowRight: step(0, 1),
      Home: step(0, -this.counts[1]),
      End: step(0, this.counts[1]),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      Escape: () => this.zoom(Number.POSITIVE_INFINITY),
    });
    onWidth(this.frame, () => this.draw());
    this.move(this.place);
  }

  async draw() {
    await loadPlotly();
    const { cells, left, holder } = this;
    const [[rows, columns], width] = [this.counts, holder.clientWidth - left];
    if (width <= 0) return;
    const table = (/** @type {(row: number, column: number) => unknown} */ value) =>
      range(rows).map((row) => range(columns).map((column) => value(row, column)));
    const gap = Math.min(width / columns, cells.rowPixels) > 8 ? 2 : 0;
    const hasFigures = width / columns >= PIXELS.figure && cells.rowPixels >= PIXELS.row;
    const figure = (/** @type {number} */ row, /** @type {number} */ column) =>
      cells.level(row, column) === null ? "" : cells.figure(row, column);
    const trace = {
      type: "heatmap",
      x: asText(cells.columnLabels),
      y: asText(cells.rowLabels),
      z: table(cells.level),
      zmin: 0,
      zmax: 1,
      // The ramp changes steadily in lightness, so it reads without any sense of hue.
      colorscale: range(4).map((stop) => [stop / 3, colour(`ramp-${stop}`)]),
      showscale: false,
      xgap: gap,
      ygap: gap,
      hoverinfo: "none",
      ...(hasFigures && { text: table(figure), texttemplate: "%{text}", textfont: { size: 12 } }),
    };
    const axis = { type: "category", showgrid: false, ticks: "", ticklabelstandoff: 6, tickangle: 0 };
    const layout = {
      width: holder.clientWidth,
      height: holder.clientHeight,
      margin: { l: left, t: PIXELS.top, r: 0, b: PIXELS.bottom },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      font: { family: getComputedStyle(holder).fontFamily, size: 13, color: colour("text") },
      xaxis: {
        ...axis,
        side: "top",
        range: [-0.5, columns - 0.5],
        nticks: Math.ceil(width / roomFor(cells.columnLabels)),
      },
      yaxis: { ...axis, range: [rows - 0.5, -0.5], nticks: Math.ceil(this.height / PIXELS.row) + 1 },
    };
    this.plot = await Plotly.newPlot(holder, [trace], layout, { displayModeBar: false, showTips: false });
    this.plot.on("plotly_hover", ({ points }) => this.move(points[0].pointNumber));
    this.plot.on("plotly_relayout", () => this.move(this.place));
    this.move(this.place);
    this.frame.removeAttribute("aria-busy");
  }

  /** The first edge and the length of what is in view, for rows and for columns. @param {Plot} plot */
  static view({ layout }) {
    return [layout.yaxis.range, layout.xaxis.range].map(([a, b]) => [Math.min(a, b), Math.abs(a - b)]);
  }

  /** @param {number[]} place */
  move(place) {
    this.place = place.map((index, axis) => clamp(index, 0, this.counts[axis] - 1));
    fill(this.status, ...this.cells.describe(this.place[0], this.place[1]));
    if (!this.plot) return;
    const [view, pixels] = [Grid.view(this.plot), [this.height, this.holder.clientWidth - this.left]];
    const [height, width] = view.map(([, length], axis) => pixels[axis] / length);
    const [down, right] = view.map(([edge], axis) => this.place[axis] - edge);
    this.cursor.hidden = Math.min(down, right) < 0 || down > view[0][1] || right > view[1][1];
    const [top, left] = [PIXELS.top + (down - 0.5) * height, this.left + (right - 0.5) * width];
    this.cursor.setAttribute("style", `top:${top}px;left:${left}px;width:${width}px;height:${height}px`);
  }

  /** Centres the cursor. Rows that all have their labels stay in view. @param {number} factor */
  zoom(factor) {
    if (!this.plot) return;
    const [[top, bottom], columns] = Grid.view(this.plot).map(([, length], axis) => {
      const all = this.counts[axis];
      const least = axis === 0 && this.cells.rowPixels >= PIXELS.row ? all : Math.min(all, 2);
      const shown = clamp(Math.round(length * factor), least, all);
      const first = clamp(this.place[axis] - Math.floor(shown / 2), 0, all - shown);
      return [first - 0.5, first + shown - 0.5];
    });
    Plotly.relayout(this.plot, { "xaxis.range": columns, "yaxis.range": [bottom, top] });
  }
}

/** @param {Cells} cells */
export function grid(cells) {
  const { frame, status } = new Grid(cells);
  const scale = element("span", { class: "scale" }, cells.scale[0], element("i"), cells.scale[1]);
  return element("div", { class: "grid" }, frame, element("footer", {}, status, scale));
}
