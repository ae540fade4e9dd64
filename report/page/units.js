// Numbers as people read them.

/** @type {Record<Unit, [step: number, suffixes: string[]]>} */
const SCALES = {
  ns: [1000, [" ns", " µs", " ms", " s"]],
  bytes: [1024, [" B", " KiB", " MiB", " GiB", " TiB"]],
  count: [1000, ["", " k", " M", " G", " T"]],
};

/** Three significant digits and a unit. @param {number} value @param {Unit} unit */
export function amount(value, unit) {
  const [step, suffixes] = SCALES[unit];
  let [scaled, power] = [value, 0];
  while (scaled >= step - 0.5 && power < suffixes.length - 1) [scaled, power] = [scaled / step, power + 1];
  const decimals = power === 0 && Number.isInteger(scaled) ? 0 : Number(scaled < 99.95) + Number(scaled < 9.995);
  return scaled.toFixed(decimals) + suffixes[power];
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-US");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) =>
  `${count(number)} ${noun}${number === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/** @param {number} part @param {number} whole */
export const share = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Unlike `Math.max(...numbers)`, this takes any number of them. @param {number[]} numbers */
export const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);

/** @param {number} value @param {number} least @param {number} most */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** The numbers from 0 up to, but not including, `length`. @param {number} length */
export const range = (length) => Array.from({ length }, (_, index) => index);
