// The first view: where the time went, what measuring cost, and what is missing or estimated.

import { bar, bars, card, element, hint } from "page/dom";
import { findingsCard } from "page/findings";
import { flamePreview } from "page/flame";
import { amount, counted, share, sum } from "page/units";

/** @import { Run } from "page/run" */

const ROWS = 8;
const FLAME_ROWS = 12;

/** @param {string} label @param {string} figure @param {string} note */
const tile = (label, figure, note) =>
  element("div", { class: "card tile" }, element("h2", {}, label), element("strong", {}, figure), hint(note));

/** @param {Run} run */
function tiles(run) {
  const { data } = run;
  const { own, estimated } = run.functions;
  const sampled = sum(own.filter((_, id) => estimated[id]));
  const method = data.coarselySampled ? "coarse samples (perf denied)" : "samples";
  return element(
    "div",
    { class: "tiles" },
    tile(
      "Wall time",
      amount(data.wallNs, "ns"),
      `${counted(data.processes, "process")} on ${counted(data.hosts, "host")}`,
    ),
    tile(`Measured ${run.metric.name}`, run.format(run.total), `summed over ${counted(data.threads, "thread")}`),
    tile("Measuring overhead", share(data.slowdown, 1), "estimated, and taken out of the times"),
    tile(
      "Estimated (~)",
      share(sampled, run.total),
      sampled ? `of ${run.metric.name} rests on ${method}` : "nothing is estimated",
    ),
  );
}

/** @param {Run} run */
function topFunctions(run) {
  const { own, estimated } = run.functions;
  const ids = run.ranked().slice(0, ROWS);
  const rows = bars(
    ids.map((id) => [
      run.link(id, run.briefName(id)),
      bar([own[id] / own[ids[0]], run.data.functions.category[id]]),
      run.format(own[id], estimated[id]),
      share(own[id], run.total),
    ]),
  );
  const none = hint("No measured function ran; `instr list` shows what a filter selects.");
  return card(
    `Most self ${run.metric.name}`,
    element("a", { href: "#functions" }, "All functions"),
    ids.length ? rows : none,
  );
}

/** The largest modules, each with its self value by category. @param {Run} run */
function modules(run) {
  const { categories, functions } = run.data;
  /** @type {Map<string, number[]>} */
  const found = new Map();
  for (const id of run.ranked()) {
    const values = found.get(functions.module[id]) ?? categories.map(() => 0);
    values[functions.category[id]] += run.functions.own[id];
    found.set(functions.module[id], values);
  }
  return [...found].sort(([, a], [, b]) => sum(b) - sum(a)).slice(0, ROWS - 2);
}

/**
 * Each thread's value by category; of many threads, those with the most and the least computing; of one, its modules.
 * @param {Run} run
 */
function balance(run) {
  const { heat } = run.data;
  const { parts, most, busy } = run.threads();
  let columns = busy;
  const idle = parts.length - columns.length;
  const many = columns.length > ROWS;
  if (many) columns.sort((a, b) => parts[b][0] - parts[a][0]);
  if (many) columns = [...columns.slice(0, ROWS / 2), ...columns.slice(-ROWS / 2)];

  const stacked = (/** @type {number[]} */ values, /** @type {number} */ whole) =>
    bar(...values.map((value, kind) => /** @type {[number, number]} */ ([value / whole, kind])));
  return card(
    `Where the ${run.metric.name} went`,
    heat.columns.length > 1 && element("a", { href: "#ranks" }, "Heat map"),
    element("div", { class: "overall" }, stacked(run.byCategory(), run.total)),
    run.legend(),
    heat.columns.length > 1
      ? bars(
          columns.map((column) => [heat.columns[column], stacked(parts[column], most), run.format(sum(parts[column]))]),
        )
      : bars(modules(run).map(([name, values]) => [name, stacked(values, run.total), run.format(sum(values))])),
    many && hint("The threads that compute most and least."),
    idle > 0 && hint(`Not shown: ${counted(idle, "thread")} with next to no ${run.metric.name}.`),
  );
}

/** @param {Run} run */
export function summaryView(run) {
  const lowerBounds = sum(run.data.functions.lowerBound);
  const marked = counted(lowerBounds, "function");
  const uncounted = `Calls through pointers to ${marked} are not counted; ≥ marks such a count.`;
  const caveats = [...run.data.caveats, ...(lowerBounds ? [uncounted] : [])].map((text) => element("li", {}, text));
  return element(
    "div",
    { class: "stack" },
    run.data.findings.length > 0 && findingsCard(run.data.findings),
    tiles(run),
    caveats.length > 0 && card("Missing", null, element("ul", { class: "caveats" }, ...caveats)),
    element("div", { class: "columns" }, topFunctions(run), balance(run)),
    flamePreview(run, FLAME_ROWS),
  );
}
