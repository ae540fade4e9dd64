// The run as seen through one measure, which is what every view is given.

import { element } from "page/dom";
import { amount, count, range } from "page/units";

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
    return name.match(/(?<=^|::| )(?:\w+(?:<…>)?::)?~?\w+(?=(?:<…>)?\((?!anonymous|\)\())/)?.[0] ?? name;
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

  /** The paths from a root down to `path`, without the one above all roots. @param {number} path */
  ancestry(path) {
    const paths = [];
    for (let at = path; at !== 0; at = this.data.paths.parent[at]) paths.push(at);
    return paths.reverse();
  }
}
