// Builds elements. Text only ever enters the page as text nodes and attribute values, never as markup.

/** @typedef {Node | string | false | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  fill(made, ...children);
  return made;
}

/** What the page carries, compressed and in base 64, in an element. @param {Element | null} carrier */
export function unpack(carrier) {
  const text = atob(carrier?.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== false && child !== null));
}

/** @param {Child} label @param {() => void} act @param {Record<string, string>} attributes */
export function button(label, act, attributes = {}) {
  const made = element("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", act);
  return made;
}

/** @param {string} label @param {string[]} options @param {number} chosen @param {(index: number) => void} choose */
export function choice(label, options, chosen, choose) {
  const select = element("select", { id: label }, ...options.map((option) => element("option", {}, option)));
  select.selectedIndex = chosen;
  select.addEventListener("change", () => choose(select.selectedIndex));
  return element("span", { class: "choice" }, element("label", { for: label }, label), select);
}

/** @param {string} label @param {(text: string) => void} search */
export function searchBox(label, search) {
  const input = element("input", { type: "search", placeholder: label, "aria-label": label });
  input.addEventListener("input", () => search(input.value.toLowerCase()));
  return input;
}

/** @param {string} title @param {Child} tools @param {Child[]} children */
export function card(title, tools, ...children) {
  return element("section", { class: "card" }, element("header", {}, element("h2", {}, title), tools), ...children);
}

/** @param {string} text */
export const hint = (text) => element("p", { class: "hint" }, text);

/** A line that says what the pointer or the keyboard is on. */
export const readout = () => element("p", { class: "readout", role: "status" });

/** @param {[fraction: number, category: number][]} pieces */
export function bar(...pieces) {
  const shown = pieces.filter(([fraction]) => fraction > 0);
  const piece = (/** @type {number[]} */ [fraction, category]) =>
    element("i", { class: `category-${category}`, style: `width:${100 * fraction}%` });
  return element("span", { class: "bar" }, ...shown.map(piece));
}

/** A list of labelled bars. @param {[label: Child, bar: Node, ...figures: string[]][]} rows */
export function bars(rows) {
  const line = (/** @type {(typeof rows)[0]} */ [label, drawn, ...figures]) =>
    element(
      "tr",
      {},
      element("th", { scope: "row", class: "name" }, label),
      element("td", { class: "wide" }, drawn),
      ...figures.map((figure) => element("td", { class: "number" }, figure)),
    );
  return element("table", { class: "bars" }, ...rows.map(line));
}

/** The value of one of the style sheet's colours in the present theme. @param {string} name */
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Clears a canvas, gives it the screen's resolution, and returns its pen. @param {HTMLCanvasElement} canvas */
export function freshPen(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

/**
 * Calls `draw` once the element is laid out, and when its width changes.
 * @param {Element} target @param {() => void} draw
 */
export function onWidth(target, draw) {
  let width = 0;
  new ResizeObserver(() => {
    if (target.clientWidth === width) return;
    width = target.clientWidth;
    if (width > 0) requestAnimationFrame(draw);
  }).observe(target);
}

/** @param {HTMLElement} target @param {Record<string, () => void>} actions */
export function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  });
}
