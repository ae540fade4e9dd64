// Unpacks the data, and shows the view that the address names.

import { button, choice, element, fill, unpack } from "page/dom";
import { flameView } from "page/flame";
import { functionsView } from "page/functions";
import { allocations, memoryView } from "page/memory";
import { heatMapView, messagesView } from "page/ranks";
import { Run } from "page/run";
import { summaryView } from "page/summary";
import { timelineView } from "page/timeline";

/** @typedef {[id: string, title: string, draw: (run: Run, argument: string | undefined) => Node]} View */

/** The views for which the run has something to show. @param {Data} data */
function viewsOf(data) {
  const { matrix, timeline } = data;
  /** @type {(View | false | null)[]} */
  const views = [
    ["summary", "Summary", summaryView],
    ["flame", "Flame graph", flameView],
    ["functions", "Functions", functionsView],
    data.threads > 1 && ["ranks", "Ranks", heatMapView],
    matrix && ["messages", "Messages", (run) => messagesView(run, matrix)],
    data.memory.length + allocations(data).length > 0 && ["memory", "Memory", memoryView],
    timeline && ["timeline", "Timeline", (run) => timelineView(run, timeline)],
  ];
  return views.filter((view) => view !== false && view !== null);
}

/** @type {Data} */
const data = await unpack(document.getElementById("data")).json();
const views = viewsOf(data);
const links = views.map(([id, title]) => element("a", { href: `#${id}` }, title));
const main = element("main", { tabindex: "-1" });
let run = new Run(data, 0);
let dark = matchMedia("(prefers-color-scheme: dark)").matches;

function show() {
  const [id, argument] = location.hash.slice(1).split("/");
  const shown = Math.max(
    0,
    views.findIndex(([name]) => name === id),
  );
  for (const [at, link] of links.entries()) link.setAttribute("aria-current", at === shown ? "page" : "false");
  document.documentElement.classList.toggle("dark", dark);
  const hadFocus = main.contains(document.activeElement);
  fill(main, views[shown][2](run, argument));
  if (hadFocus) main.focus({ preventScroll: true });
}

/** @param {number} measure */
function chooseMeasure(measure) {
  run = new Run(data, measure);
  show();
}

function switchTheme() {
  dark = !dark;
  show();
}

const metrics = data.measures.map((measure) => measure.name);
fill(
  document.body,
  element(
    "header",
    { class: "top" },
    element("div", { class: "title" }, element("h1", {}, data.program), element("span", { class: "hint" }, data.run)),
    element("nav", {}, ...links),
    metrics.length > 1 && choice("Metric", metrics, 0, chooseMeasure),
    button("◐", switchTheme, { "aria-label": "Light or dark", title: "Light or dark" }),
  ),
  main,
);
addEventListener("hashchange", show);
show();
