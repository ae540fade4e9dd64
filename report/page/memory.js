// The most memory that each process held, and the call paths that asked for it.

import { bar, bars, card, element, hint } from "page/dom";
import { flameView } from "page/flame";
import { Run } from "page/run";
import { amount, count, largest, range, share } from "page/units";

const MOST_ROWS = 10;
const CALLERS_SHOWN = 3;

/** @type {["resident" | "heap" | "symmetric", string][]} */
const PEAKS = [
  ["resident", "Peak resident memory"],
  ["heap", "Peak heap"],
  ["symmetric", "Peak symmetric heap"],
];

/** The measures that count allocated bytes. @param {Data} data */
export const allocations = (data) =>
  range(data.measures.length).filter(
    (at) => data.measures[at].unit === "bytes" && /alloc|symmetric/.test(data.measures[at].name),
  );

/** @param {Data} data @param {(typeof PEAKS)[0]} peak */
function peaks(data, [field, title]) {
  const known = data.memory.filter((process) => process[field] !== null);
  if (known.length === 0) return null;
  if (known.length > MOST_ROWS) known.sort((a, b) => Number(b[field]) - Number(a[field]));
  const bytes = known.map((process) => Number(process[field]));
  const most = largest(bytes);
  return card(
    title,
    known.length > MOST_ROWS && hint(`the largest of ${count(known.length)} processes`),
    bars(
      known.slice(0, MOST_ROWS).map(({ name }, at) => [name, bar([bytes[at] / most, 0]), amount(bytes[at], "bytes")]),
    ),
  );
}

/** @param {Run} run */
function largestPaths(run) {
  const { own, estimated } = run.paths;
  const paths = range(own.length).filter((path) => own[path] > 0);
  paths.sort((a, b) => own[b] - own[a]);
  const label = (/** @type {number} */ path) => {
    const ids = run.ancestry(path).map((step) => run.data.paths.function[step]);
    const links = ids.slice(-1 - CALLERS_SHOWN).flatMap((id) => [" › ", run.link(id, run.briefName(id))]);
    return element("span", {}, ids.length > 1 + CALLERS_SHOWN && "… › ", ...links.slice(1));
  };
  const rows = bars(
    paths
      .slice(0, MOST_ROWS)
      .map((path) => [
        label(path),
        bar([own[path] / own[paths[0]], 0]),
        run.format(own[path], estimated[path]),
        share(own[path], run.total),
      ]),
  );
  rows.classList.add("long-names");
  return card(`Largest call paths by ${run.metric.name}`, hint(`${run.format(run.total)} in all`), rows);
}

/** @param {Run} run */
export function memoryView({ data }) {
  const runs = allocations(data)
    .map((measure) => new Run(data, measure))
    .filter((run) => run.total > 0);
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "columns" }, ...PEAKS.map((peak) => peaks(data, peak))),
    ...runs.flatMap((run) => [largestPaths(run), flameView(run)]),
  );
}
