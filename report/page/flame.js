// The flame graph: callers above callees, each as wide as its inclusive value.

import { button, card, element, fill, hint, onKeys, onWidth, readout, searchBox } from "page/dom";
import { count, counted, range, share, sum } from "page/units";

/** @import { Run } from "page/run" */

const ROW_PIXELS = 22;
const NARROWEST_PIXELS = 2;
const NARROWEST_LABEL_PIXELS = 28;
const SHADES = 4;

class Flame {
  /** @param {Run} run @param {number} mostRows */
  constructor(run, mostRows) {
    this.run = run;
    this.mostRows = mostRows;
    const { parent } = run.data.paths;
    /** @type {number[][]} */
    this.children = parent.map(() => []);
    for (let path = 1; path < parent.length; path++) this.children[parent[path]].push(path);
    this.zoomed = 0;
    this.current = 0;
    /** Whether each function matches the search, if there is one. @type {boolean[] | null} */
    this.matches = null;
    /** @type {Map<number, HTMLElement>} */
    this.frames = new Map();
    this.graph = element("div", { class: "flame", role: "group", "aria-label": "Flame graph" });
    this.readout = readout();
    onWidth(this.graph, () => this.draw());
    onKeys(this.graph, {
      ArrowUp: () => this.focus(parent[this.current]),
      ArrowDown: () => this.focus(this.callees(this.current).find((path) => this.frames.has(path))),
      ArrowLeft: () => this.focusSibling(-1),
      ArrowRight: () => this.focusSibling(1),
      Escape: () => this.zoom(0),
    });
  }

  /** Widest first. @param {number} path */
  callees(path) {
    const { inclusive } = this.run.paths;
    return this.children[path].sort((a, b) => inclusive[b] - inclusive[a]);
  }

  draw() {
    const { inclusive } = this.run.paths;
    const above = [0, ...this.run.ancestry(this.zoomed)];
    const whole = inclusive[this.zoomed] || 1;
    const least = (whole * NARROWEST_PIXELS) / this.graph.clientWidth;
    this.frames.clear();
    for (const [row, path] of above.slice(0, -1).entries()) this.place(path, row, 0, 1).classList.add("above");
    let rows = above.length;
    const pending = [{ path: this.zoomed, row: rows - 1, left: 0 }];
    for (const { path, row, left } of pending) {
      this.place(path, row, left / whole, path === this.zoomed ? 1 : inclusive[path] / whole);
      rows = row + 1;
      if (rows - above.length + 1 >= this.mostRows) continue;
      let edge = left;
      for (const child of this.callees(path)) {
        if (inclusive[child] >= least) pending.push({ path: child, row: row + 1, left: edge });
        edge += inclusive[child];
      }
    }
    const frames = document.createDocumentFragment();
    for (const frame of this.frames.values()) frames.append(frame);
    fill(this.graph, frames);
    this.graph.style.height = `${rows * ROW_PIXELS}px`;
    this.select(this.frames.has(this.current) ? this.current : this.zoomed);
  }

  /** @param {number} path @param {number} row @param {number} left @param {number} width */
  place(path, row, left, width) {
    const { data } = this.run;
    const id = data.paths.function[path];
    const label = path === 0 ? "all" : this.run.briefName(id);
    const kind = path === 0 ? "above" : `category-${data.functions.category[id]} shade-${id % SHADES}`;
    const frame = button(width * this.graph.clientWidth >= NARROWEST_LABEL_PIXELS && label, () => this.zoom(path), {
      class: this.matches && !this.matches[id] ? `${kind} faded` : kind,
      style: `top:${row * ROW_PIXELS}px;left:${100 * left}%;width:${100 * width}%`,
      tabindex: "-1",
      "aria-label": label,
    });
    frame.addEventListener("pointerenter", () => this.describe(path));
    this.frames.set(path, frame);
    return frame;
  }

  /** @param {number} path */
  describe(path) {
    const { run } = this;
    const { own, inclusive, estimated } = run.paths;
    const id = run.data.paths.function[path];
    const whole = `${run.format(inclusive[path], estimated[path])} (${share(inclusive[path], run.total)})`;
    if (path === 0) return fill(this.readout, `All threads: ${whole}`);
    const calls = (estimated[path] ? "~" : "") + counted(run.data.paths.calls[path], "call");
    const figures = `${whole}, self ${run.format(own[path], estimated[path])}, ${calls} · `;
    fill(this.readout, figures, run.link(id, run.data.functions.name[id]));
  }

  /** Makes `path` the graph's one stop for the Tab key. @param {number} path */
  select(path) {
    this.frames.get(this.current)?.setAttribute("tabindex", "-1");
    this.frames.get(path)?.setAttribute("tabindex", "0");
    this.current = path;
    this.describe(path);
  }

  /** @param {number | undefined} path */
  focus(path) {
    if (path === undefined || !this.frames.has(path)) return;
    this.select(path);
    this.frames.get(path)?.focus();
  }

  /** @param {number} step */
  focusSibling(step) {
    if (this.current === 0) return;
    const siblings = this.callees(this.run.data.paths.parent[this.current]);
    this.focus(siblings[siblings.indexOf(this.current) + step]);
  }

  /** @param {number} path */
  zoom(path) {
    this.zoomed = path;
    this.draw();
    this.focus(path);
  }

  /** @param {string} text */
  search(text) {
    const { data, functions, total } = this.run;
    const matches = data.functions.name.map((name) => name.toLowerCase().includes(text));
    this.matches = text ? matches : null;
    this.draw();
    if (!text) return;
    const found = range(matches.length).filter((id) => matches[id]);
    const own = sum(found.map((id) => functions.own[id]));
    fill(
      this.readout,
      `${counted(found.length, "function")} found, with self ${this.run.format(own)} (${share(own, total)})`,
    );
  }
}

/** The top rows alone. @param {Run} run @param {number} rows */
export function flamePreview(run, rows) {
  const flame = new Flame(run, rows);
  return card("Call paths", element("a", { href: "#flame" }, "Whole flame graph"), flame.graph, flame.readout);
}

/** @param {Run} run @param {string} [chosen] The id of a function to highlight, from the address. */
export function flameView(run, chosen) {
  const flame = new Flame(run, Number.POSITIVE_INFINITY);
  const { name } = run.data.functions;
  if (Number(chosen) in name) flame.matches = name.map((_, id) => id === Number(chosen));
  const { mergedPaths } = run.data;
  const merged = mergedPaths ? ` The ${count(mergedPaths)} smallest paths are summed as “(smaller paths)”.` : "";
  return card(
    `Call paths by ${run.metric.name}`,
    element(
      "span",
      { class: "choice" },
      run.legend(),
      searchBox("Highlight functions", (text) => flame.search(text)),
    ),
    hint(`Click or Enter zooms, the arrow keys move, Escape shows all.${merged}`),
    flame.readout,
    flame.graph,
  );
}
