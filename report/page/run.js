// The run as seen through one measure, which is what every view is given.

import { element } from "page/dom";
import { amount, count, largest, range, share, sum } from "page/units";

/** Less than this share of the whole, or of the largest, would not be seen. */
export const VISIBLE_SHARE = 0.0005;

export class Run {
  /** @param {Data} data @param {number} measure */
  constructor(data, measure) {
    this.data = data;
    this.measure = measure;
    this.metric = data.measures[measure];
    this.functions = data.functions.values[measure];
    this.paths = data.paths.values[measure];
    this.total = this.paths.inclusive[0];
  }

  /** @param {number} value @param {number} estimated */
  format(value, estimated = 0) {
    return (estimated ? "~" : "") + amount(value, this.metric.unit);
  }

  /** @param {number} id */
  calls(id) {
    return (this.data.functions.lowerBound[id] ? "≥" : "") + count(this.data.functions.calls[id]);
  }

  /** @param {number} id */
  shortName(id) {
    return this.data.functions.short[id] || this.data.functions.name[id];
  }

  /** The class and the method alone, for where there is little room. @param {number} id */
  briefName(id) {
    const name = this.shortName(id);
    // A lambda or a local class would be taken for the function around it.
    if (name.replaceAll("(anonymous namespace)::", "").includes(")::")) return name;
    return name.match(/(?<=^|::| )(?:\w+(?:<[^<>]*>)?::)?~?\w+(?=(?:<[^<>]*>)?\((?!anonymous|\)\())/)?.[0] ?? name;
  }

  /** A link to the function's callers and callees. @param {number} id @param {string} label */
  link(id, label = this.shortName(id)) {
    return element("a", { href: `#functions/${id}`, title: this.data.functions.name[id] }, label);
  }

  /** The functions that ran, most self value first. */
  ranked() {
    const { own, inclusive } = this.functions;
    const ran = range(own.length).filter((id) => this.data.functions.calls[id] > 0 || inclusive[id] > 0);
    return ran.sort((a, b) => own[b] - own[a]);
  }

  /** The self value of each category. */
  byCategory() {
    return this.data.heat.measures[this.measure].categories;
  }

  /** What the colours mean, with each one's share. */
  legend() {
    const totals = this.byCategory();
    const key = (/** @type {number} */ kind) =>
      element(
        "li",
        {},
        element("i", { class: `category-${kind}` }),
        `${this.data.categories[kind]} `,
        element("b", {}, share(totals[kind], this.total)),
      );
    const seen = range(totals.length).filter((kind) => totals[kind] > this.total * VISIBLE_SHARE);
    return element("ul", { class: "legend" }, ...seen.map(key));
  }

  /** Each column of the heat map by category, and the columns that are not idle, as a library's own threads are. */
  threads() {
    const { categories, heat } = this.data;
    const byCategory = heat.measures[this.measure].own.slice(-categories.length);
    const parts = heat.columns.map((_, column) => byCategory.map((row) => row[column] ?? 0));
    const most = largest(parts.map(sum));
    return { parts, most, busy: range(parts.length).filter((column) => sum(parts[column]) > most * VISIBLE_SHARE) };
  }

  /** The paths from a root down to `path`, without the one above all roots. @param {number} path */
  ancestry(path) {
    const paths = [];
    for (let at = path; at !== 0; at = this.data.paths.parent[at]) paths.push(at);
    return paths.reverse();
  }
}
