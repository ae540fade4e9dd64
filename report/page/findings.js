// What `instr analyze` says to change.

import { card, element, hint } from "page/dom";
import { amount, counted } from "page/units";

const ROWS = 3;

/** @param {Finding} finding */
function item(finding) {
  const address = finding.address === null ? "" : `+0x${finding.address.toString(16)}`;
  const place = finding.location ?? finding.module + address;
  return element(
    "li",
    {},
    element("strong", {}, `${finding.rule} in ${finding.function}`),
    ` (${place}) could save ${amount(finding.saving_ns, "ns")}${finding.proven ? "" : ", unproven"}`,
    hint(finding.evidence),
    element("p", {}, finding.advice),
  );
}

/** The largest findings, with the rest folded away. @param {Finding[]} findings */
export function findingsCard(findings) {
  const list = (/** @type {number} */ from, /** @type {number} */ to) =>
    element("ol", { class: "findings", start: `${from + 1}` }, ...findings.slice(from, to).map(item));
  const more = findings.length - ROWS;
  return card(
    "What to change",
    null,
    list(0, ROWS),
    more > 0 &&
      element("details", {}, element("summary", {}, counted(more, "more finding")), list(ROWS, findings.length)),
  );
}
