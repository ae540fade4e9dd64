// The table of functions, and one function's callers and callees.

import { bar, bars, button, card, element, fill, hint, searchBox } from "page/dom";
import { count, counted, range, share } from "page/units";

/** @import { Run } from "page/run" */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} style
 * @property {(id: number) => number | string} key
 * @property {(id: number) => Node | string} cell
 */

const PAGE_ROWS = 100;

/** @param {Run} run @param {(id: number) => void} choose @returns {Column[]} */
function columns(run, choose) {
  const { own, inclusive, estimated } = run.functions;
  const { name, module, calls, category } = run.data.functions;
  /** @param {string} title @param {(id: number) => number} key @returns {Column} */
  const value = (title, key) => ({ title, style: "number", key, cell: (id) => run.format(key(id), estimated[id]) });
  const perCall = value("Per call", (id) => (calls[id] ? inclusive[id] / calls[id] : 0));
  return [
    {
      title: "Function",
      style: "name",
      key: (id) => run.briefName(id),
      cell: (id) => button(run.briefName(id), () => choose(id), { class: "link", title: name[id] }),
    },
    value("Self", (id) => own[id]),
    {
      title: "Share",
      style: "number",
      key: (id) => own[id],
      cell: (id) =>
        element("span", { class: "share" }, bar([own[id] / run.total, category[id]]), share(own[id], run.total)),
    },
    value("Inclusive", (id) => inclusive[id]),
    { title: "Calls", style: "number", key: (id) => calls[id], cell: (id) => run.calls(id) },
    { ...perCall, cell: (id) => (calls[id] ? perCall.cell(id) : "-") },
    { title: "Module", style: "module", key: (id) => module[id], cell: (id) => module[id] },
  ];
}

class FunctionTable {
  /** @param {Run} run @param {(id: number) => void} choose */
  constructor(run, choose) {
    this.run = run;
    this.columns = columns(run, choose);
    this.ids = run.ranked();
    this.text = "";
    this.rows = PAGE_ROWS;
    this.headers = this.columns.map((column, index) =>
      element(
        "th",
        { scope: "col", class: column.style },
        button(column.title, () => this.sort(index)),
      ),
    );
    this.headers[1].setAttribute("aria-sort", "descending");
    this.body = element("tbody");
    this.status = element("span", { role: "status" });
    this.more = button("Show more", () => {
      this.rows += 4 * PAGE_ROWS;
      this.draw();
    });
    this.draw();
  }

  /** Numbers start with the largest and text with A. A second time reverses. @param {number} index */
  sort(index) {
    const { key, style } = this.columns[index];
    const was = this.headers[index].getAttribute("aria-sort");
    const descending = was ? was === "ascending" : style === "number";
    for (const header of this.headers) header.removeAttribute("aria-sort");
    this.headers[index].setAttribute("aria-sort", descending ? "descending" : "ascending");
    const keys = range(this.run.functions.own.length).map(key);
    this.ids.sort((a, b) => (Number(keys[a] > keys[b]) - Number(keys[a] < keys[b])) * (descending ? -1 : 1));
    this.draw();
  }

  /** @param {string} text */
  search(text) {
    [this.text, this.rows] = [text, PAGE_ROWS];
    this.draw();
  }

  draw() {
    const { name, module } = this.run.data.functions;
    const found = this.ids.filter((id) => !this.text || `${name[id]} ${module[id]}`.toLowerCase().includes(this.text));
    const shown = found.slice(0, this.rows);
    const cells = (/** @type {number} */ id) =>
      this.columns.map((it) => element("td", { class: it.style }, it.cell(id)));
    fill(this.body, ...shown.map((id) => element("tr", {}, ...cells(id))));
    fill(this.status, `${count(shown.length)} of ${counted(found.length, "function")} `);
    this.more.hidden = shown.length === found.length;
  }
}

/** @param {Run} run @param {number} id @param {string} title @param {number[]} near @param {number[]} far */
function neighbours(run, id, title, near, far) {
  const { calls, values } = run.data.edges;
  const { inclusive, estimated } = values[run.measure];
  const edges = range(near.length).filter((edge) => near[edge] === id);
  edges.sort((a, b) => inclusive[b] - inclusive[a]);
  const list = bars(
    edges.map((edge) => [
      run.link(far[edge], run.briefName(far[edge])),
      bar([inclusive[edge] / run.functions.inclusive[id], run.data.functions.category[far[edge]]]),
      run.format(inclusive[edge], estimated[edge]),
      `${estimated[edge] ? "~" : ""}${count(calls[edge])} ×`,
    ]),
  );
  return element("section", { "aria-label": title }, element("h3", {}, title), edges.length ? list : hint("None."));
}

/** @param {Run} run @param {number} id */
function details(run, id) {
  const { name, module, source } = run.data.functions;
  const { caller, callee } = run.data.edges;
  const [own, inclusive] = [run.functions.own, run.functions.inclusive].map(
    (values) => `${run.format(values[id], run.functions.estimated[id])} (${share(values[id], run.total)})`,
  );
  return card(
    "Callers and callees",
    element("a", { href: `#flame/${id}` }, "In the flame graph"),
    element("p", { class: "full-name" }, name[id]),
    hint([module[id], source[id]].filter(Boolean).join(" · ")),
    element("p", {}, `Self ${own}, inclusive ${inclusive}`, element("br"), `Calls: ${run.calls(id)}`),
    neighbours(run, id, "Called by", callee, caller),
    neighbours(run, id, "Calls", caller, callee),
  );
}

/** @param {Run} run @param {string | undefined} chosen A function's id, from the address. */
export function functionsView(run, chosen) {
  const side = element("aside", { class: "side", tabindex: "-1" });
  const table = new FunctionTable(run, (id) => {
    history.replaceState(null, "", `#functions/${id}`);
    fill(side, details(run, id));
    side.focus({ preventScroll: true });
  });
  const first = Number(chosen) in run.data.functions.name ? Number(chosen) : table.ids.at(0);
  if (first !== undefined) fill(side, details(run, first));
  const list = card(
    `Functions by ${run.metric.name}`,
    searchBox("Search functions and modules", (text) => table.search(text)),
    element("table", { class: "functions" }, element("thead", {}, element("tr", {}, ...table.headers)), table.body),
    element("p", { class: "hint" }, table.status, table.more),
  );
  return element("div", { class: "columns with-side" }, list, side);
}
