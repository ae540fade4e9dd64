// A grid of coloured cells with a cursor, for the heat map and the message matrix.

import { colour, element, fill, freshPen, onKeys, onWidth, readout } from "page/dom";
import { clamp, range } from "page/units";

/**
 * @typedef {object} Cells
 * @property {string} title
 * @property {(Node | string)[]} rowLabels
 * @property {string[]} columnLabels
 * @property {number} rowPixels
 * @property {(row: number, column: number) => number | null} level From 0 to 1; `null` leaves the cell empty.
 * @property {(row: number, column: number) => string} figure
 * @property {(row: number, column: number) => string} describe
 * @property {[low: string, high: string]} scale
 */

const LABEL_PIXELS = { row: 18, column: 110, figure: 62 };

/** The ramp changes steadily in lightness, so it reads without any sense of hue. @param {number} level */
function shade(level, /** @type {number[][]} */ stops) {
  const at = Math.min(Math.floor(level * (stops.length - 1)), stops.length - 2);
  const part = level * (stops.length - 1) - at;
  return stops[at].map((low, channel) => Math.round(low + (stops[at + 1][channel] - low) * part));
}

/** @param {HTMLCanvasElement} canvas @param {Cells} cells */
function paint(canvas, cells) {
  const pen = freshPen(canvas);
  const stops = range(4).map(
    (stop) =>
      colour(`ramp-${stop}`)
        .match(/\w\w/g)
        ?.map((hex) => Number.parseInt(hex, 16)) ?? [],
  );
  const [width, height] = [canvas.clientWidth / cells.columnLabels.length, cells.rowPixels];
  const gap = Math.min(width, height) > 8 ? 2 : 0;
  pen.textAlign = "center";
  for (const row of cells.rowLabels.keys()) {
    for (const column of cells.columnLabels.keys()) {
      const level = cells.level(row, column);
      if (level === null) continue;
      const [red, green, blue] = shade(level, stops);
      pen.fillStyle = `rgb(${red} ${green} ${blue})`;
      pen.fillRect(
        Math.floor(column * width),
        Math.floor(row * height),
        Math.ceil(width) - gap,
        Math.ceil(height) - gap,
      );
      if (width < LABEL_PIXELS.figure || height < LABEL_PIXELS.row) continue;
      pen.fillStyle = 0.3 * red + 0.6 * green + 0.1 * blue > 128 ? "#000" : "#fff";
      pen.fillText(cells.figure(row, column), (column + 0.5) * width, (row + 0.5) * height);
    }
  }
}

/** As many labels as fit. @param {(Node | string)[]} labels @param {number} most @param {"top" | "left"} side */
function axis(labels, most, side) {
  const step = Math.ceil(labels.length / Math.max(1, Math.floor(most)));
  const size = `${side === "top" ? "height" : "width"}:${(100 * step) / labels.length}%`;
  const shown = range(labels.length).filter((index) => index % step === 0 && index + step <= labels.length);
  const attributes = (/** @type {number} */ index) => ({
    class: step > 1 ? "sparse" : "",
    style: `${side}:${(100 * index) / labels.length}%;${size}`,
  });
  return shown.map((index) => element("div", attributes(index), element("span", {}, labels[index])));
}

/** @param {Cells} cells */
export function grid(cells) {
  const [rows, columns] = [cells.rowLabels.length, cells.columnLabels.length];
  const height = rows * cells.rowPixels;
  const canvas = element("canvas", {
    tabindex: "0",
    role: "application",
    "aria-label": `${cells.title}. The arrow keys read the cells.`,
    style: `height:${height}px`,
  });
  const cursor = element("div", { class: "cursor", style: `width:${100 / columns}%;height:${100 / rows}%` });
  const [status, top] = [readout(), element("div", { class: "column-labels" })];
  let [row, column] = [0, 0];
  const move = (/** @type {number} */ toRow, /** @type {number} */ toColumn) => {
    [row, column] = [clamp(Math.floor(toRow), 0, rows - 1), clamp(Math.floor(toColumn), 0, columns - 1)];
    Object.assign(cursor.style, { top: `${(100 * row) / rows}%`, left: `${(100 * column) / columns}%` });
    fill(status, cells.describe(row, column));
  };
  move(0, 0);
  canvas.addEventListener("pointermove", (event) =>
    move(event.offsetY / cells.rowPixels, (event.offsetX * columns) / canvas.clientWidth),
  );
  onKeys(canvas, {
    ArrowUp: () => move(row - 1, column),
    ArrowDown: () => move(row + 1, column),
    ArrowLeft: () => move(row, column - 1),
    ArrowRight: () => move(row, column + 1),
    Home: () => move(row, 0),
    End: () => move(row, columns),
  });
  onWidth(canvas, () => {
    paint(canvas, cells);
    fill(top, ...axis(cells.columnLabels, canvas.clientWidth / LABEL_PIXELS.column, "left"));
  });
  return element(
    "div",
    { class: "grid" },
    top,
    element("div", { class: "row-labels" }, ...axis(cells.rowLabels, height / LABEL_PIXELS.row, "top")),
    element("div", { class: "cells" }, canvas, cursor),
    element("footer", {}, status, element("span", { class: "scale" }, cells.scale[0], element("i"), cells.scale[1])),
  );
}
