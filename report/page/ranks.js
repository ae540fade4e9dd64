// The views across ranks: the heat map, and who sent what to whom.

import { bar, bars, card, choice, element, fill, hint } from "page/dom";
import { grid } from "page/grid";
import { VISIBLE_SHARE } from "page/run";
import { amount, count, counted, largest, range, share, sum } from "page/units";

/** @import { Run } from "page/run" */

const MATRIX_PIXELS = 600;
const ZOOMING = "Dragging, + and - zoom; a double click or Escape shows all.";

/** @param {Run} run */
export function heatMapView(run) {
  const { heat, categories } = run.data;
  const { functions, own } = heat.measures[run.measure];
  const { busy } = run.threads();
  if (busy.length === 0) return card("Ranks and threads", null, hint(`No thread has any ${run.metric.name}.`));
  const names = [...functions.map((id) => run.briefName(id)), ...categories.map((name) => `all ${name}`)];
  const counts = own.map((row) => busy.map((column) => row[column]).filter((value) => value !== null));
  const [most, mean] = [counts.map(largest), counts.map((row) => sum(row) / row.length)];
  const rows = range(own.length).filter(
    (row) => most[row] > (row < functions.length ? 0 : largest(most) * VISIBLE_SHARE),
  );
  const value = (/** @type {number} */ row, /** @type {number} */ column) => own[rows[row]][busy[column]];
  const idle = heat.columns.length - busy.length;
  return card(
    `Self ${run.metric.name} by rank and thread`,
    null,
    hint(`Each row has its own scale: an even row is balanced, and a patchy one is not. ${ZOOMING}`),
    grid({
      title: "Heat map",
      rowLabels: rows.map((row) => names[row]),
      columnLabels: busy.map((column) => heat.columns[column]),
      rowPixels: 26,
      level: (row, column) => (value(row, column) ? Number(value(row, column)) / most[rows[row]] : null),
      figure: (row, column) => run.format(value(row, column) ?? 0),
      describe: (row, column) => {
        const [found, at] = [value(row, column), rows[row]];
        const figures =
          found === null ? "not counted" : `${run.format(found)}, ${(found / mean[at]).toFixed(2)} × the mean`;
        return [
          at < functions.length ? run.link(functions[at]) : names[at],
          ` on ${heat.columns[busy[column]]}: ${figures}`,
        ];
      },
      scale: ["0", "the row's largest"],
      start: [0, 0],
    }),
    idle > 0 && hint(`Not shown: ${counted(idle, "thread")} with next to no ${run.metric.name}.`),
  );
}

/** @param {Matrix} matrix @param {"bytes" | "count"} unit */
function matrixGrid({ ranks, block, cells }, unit) {
  const side = Math.ceil(ranks / block);
  const last = (/** @type {number} */ at) => Math.min(ranks, (at + 1) * block) - 1;
  const labels = range(side).map((at) => (block === 1 ? `rank ${at}` : `ranks ${at * block}–${last(at)}`));
  const traffic = new Map(cells.map(([row, column, count, bytes]) => [row * side + column, { count, bytes }]));
  const most = largest([...traffic.values()].map((cell) => cell[unit]));
  const [heaviest = 0] = [...traffic].find(([, cell]) => cell[unit] === most) ?? [];
  const at = (/** @type {number} */ row, /** @type {number} */ column) => traffic.get(row * side + column);
  return grid({
    title: "Messages",
    rowLabels: labels.map((label) => `from ${label}`),
    columnLabels: labels.map((label) => `to ${label}`),
    rowPixels: Math.min(96, MATRIX_PIXELS / side),
    level: (row, column) => (at(row, column) ? Number(at(row, column)?.[unit]) / (most || 1) : null),
    figure: (row, column) => amount(at(row, column)?.[unit] ?? 0, unit),
    describe: (row, column) => {
      const { count, bytes } = at(row, column) ?? { count: 0, bytes: 0 };
      return [`From ${labels[row]} to ${labels[column]}: ${counted(count, "message")}, ${amount(bytes, "bytes")}`];
    },
    scale: ["0", amount(most, unit)],
    start: [Math.floor(heaviest / side), heaviest % side],
  });
}

/** @param {Run} run @param {Matrix} matrix */
export function messagesView(run, matrix) {
  const [messages, bytes] = [2, 3].map((field) => sum(matrix.cells.map((cell) => cell[field])));
  const all = `${counted(messages, "message")} with ${amount(bytes, "bytes")}`;
  const holder = element("div", {}, matrixGrid(matrix, "bytes"));
  const most = largest(matrix.sizes.map(([, messages]) => messages));
  const whole = (/** @type {number} */ power) => amount(power, "bytes").replace(/\.0+/, "");
  const sizes = bars(
    matrix.sizes.map(([least, sent]) => [
      least ? `${whole(least)} to < ${whole(2 * least)}` : "empty",
      bar([sent / most, run.data.categories.indexOf("MPI")]),
      count(sent),
      share(sent, messages),
    ]),
  );
  const show = (/** @type {number} */ index) => fill(holder, matrixGrid(matrix, index ? "count" : "bytes"));
  return element(
    "div",
    { class: "columns with-side" },
    card(
      "Messages between ranks",
      choice("Show", ["bytes", "messages"], 0, show),
      hint(`${all}, point-to-point and one-sided, in the whole run. ${ZOOMING}`),
      holder,
    ),
    card("Message sizes", null, sizes),
  );
}
