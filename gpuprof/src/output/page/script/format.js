// Formats numbers. The units and precisions of times and sizes come from units.rs, as data.

/** @import { Unit, UnitRow, Units } from "./data.js" */

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @type {Units} */
let unitTables;

/** @param {number} value */
export function grouped(value) {
  return WHOLE.format(value);
}

/**
 * @param {number} count
 * @param {string} one
 */
export function counted(count, one, many = `${one}s`) {
  return `${grouped(count)} ${Math.round(count) === 1 ? one : many}`;
}

/** @param {Units} units */
export function setUnits(units) {
  unitTables = units;
}

/**
 * The same arithmetic as `format_in` in units.rs.
 * @param {UnitRow[]} rows
 * @param {number} amount A whole number.
 */
function applyUnits(rows, amount) {
  const { name, size, decimals, pads, roundsUp } =
    rows.findLast((row) => amount >= row.from) ?? rows[0];
  const scale = 10 ** decimals;
  const number = (roundsUp ? Math.ceil : Math.round)((amount * scale) / size) / scale;
  return `${pads ? number.toFixed(decimals) : number} ${name}`;
}

/** @param {number} seconds */
export function timeText(seconds) {
  return applyUnits(unitTables.time, Math.round(seconds * 1e9));
}

/** @param {number} bytes */
export function bytesText(bytes) {
  return applyUnits(unitTables.bytes, Math.round(bytes));
}

/** @param {number} share From 0 to 1. */
export function percentText(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  return `${(share * 100).toFixed(share >= 0.9995 || share === 0 ? 0 : 1)}%`;
}

/**
 * @param {number} weight
 * @param {Unit} unit
 */
export function weightText(weight, unit) {
  if (unit === "calls") return counted(weight, "call");
  return unit === "bytes" ? bytesText(weight) : timeText(weight / 1e6);
}

/**
 * A moment, in seconds, with enough digits to tell it from one that is `step` away.
 * @param {number} nanoseconds
 * @param {number} step
 */
export function momentText(nanoseconds, step) {
  return (nanoseconds / 1e9).toFixed(Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(step)))));
}

/** @param {boolean} isEstimated */
export function estimateMark(isEstimated) {
  return isEstimated ? "≈ " : "";
}

/** @param {string} path */
export function fileName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** @param {Iterable<number | null>} values */
export function sum(values) {
  let total = 0;
  for (const value of values) total += value ?? 0;
  return total;
}

/** @param {Iterable<number | null>} values */
export function maxOf(values) {
  let most = 0;
  for (const value of values) most = Math.max(most, value ?? 0);
  return most;
}
