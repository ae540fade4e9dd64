// The views across ranks: the heat map, and who sent what to whom.

import { bar, bars, card, choice, element, fill, hint } from "page/dom";
import { grid } from "page/grid";
import { amount, count, counted, largest, range, share, sum } from "page/units";

/** @import { Run } from "page/run" */

const MATRIX_PIXELS = 512;

/** @param {Run} run */
export function heatMapView(run) {
  const { columns, measures } = run.data.heat;
  const { functions, own } = measures[run.measure];
  const names = [...functions.map((id) => run.shortName(id)), ...run.data.categories.map((name) => `all ${name}`)];
  const counts = own.map((row) => row.filter((value) => value !== null));
  const [most, mean] = [counts.map(largest), counts.map((row) => sum(row) / row.length)];
  const rows = range(own.length).filter((row) => most[row] > 0);
  if (rows.length === 0) return card("Ranks and threads", null, hint(`No thread has any ${run.metric.name}.`));
  const value = (/** @type {number} */ row, /** @type {number} */ column) => own[rows[row]][column];
  return card(
    `Self ${run.metric.name} by rank and thread`,
    null,
    hint("Each row has its own scale: an even row is balanced, and a patchy one is not."),
    grid({
      title: "Heat map",
      rowLabels: rows.map((row) =>
        row < functions.length ? run.link(functions[row], run.briefName(functions[row])) : element("b", {}, names[row]),
      ),
      columnLabels: columns,
      rowPixels: 24,
      level: (row, column) => (value(row, column) === null ? null : Number(value(row, column)) / most[rows[row]]),
      figure: (row, column) => run.format(value(row, column) ?? 0),
      describe: (row, column) => {
        const [found, place] = [value(row, column), `${names[rows[row]]} on ${columns[column]}`];
        if (found === null) return `${place}: not counted`;
        return `${place}: ${run.format(found)}, ${(found / mean[rows[row]]).toFixed(2)} × the mean`;
      },
      scale: ["0", "the row's largest"],
    }),
  );
}

/** @param {Matrix} matrix @param {"bytes" | "count"} unit */
function matrixGrid({ ranks, block, cells }, unit) {
  const side = Math.ceil(ranks / block);
  const last = (/** @type {number} */ at) => Math.min(ranks, (at + 1) * block) - 1;
  const labels = range(side).map((at) => (block === 1 ? `rank ${at}` : `ranks ${at * block}–${last(at)}`));
  const traffic = new Map(cells.map(([row, column, count, bytes]) => [row * side + column, { count, bytes }]));
  const most = largest([...traffic.values()].map((cell) => cell[unit]));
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
      return `From ${labels[row]} to ${labels[column]}: ${counted(count, "message")}, ${amount(bytes, "bytes")}`;
    },
    scale: ["0", amount(most, unit)],
  });
}

/** @param {Run} run @param {Matrix} matrix */
export function messagesView(run, matrix) {
  const [messages, bytes] = [2, 3].map((field) => sum(matrix.cells.map((cell) => cell[field])));
  const holder = element("div", {}, matrixGrid(matrix, "bytes"));
  const most = largest(matrix.sizes.map(([, messages]) => messages));
  const sizes = bars(
    matrix.sizes.map(([least, sent]) => [
      least ? `from ${amount(least, "bytes")}` : "empty",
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
      hint(
        `${counted(messages, "message")} with ${amount(bytes, "bytes")}, point-to-point and one-sided, in the whole run.`,
      ),
      holder,
    ),
    card("Message sizes", null, sizes),
  );
}
