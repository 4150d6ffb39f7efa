// Numbers as people read them.

/** @import { Unit } from "./data.js" */

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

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

/** @param {number} value */
function threeDigits(value) {
  return value >= 99.95 || value === 0 ? grouped(value) : value.toFixed(value >= 9.995 ? 1 : 2);
}

/** @param {number} seconds */
export function timeText(seconds) {
  if (seconds >= 0.9995 || seconds === 0) return `${threeDigits(seconds)} s`;
  if (seconds >= 0.0009995) return `${threeDigits(seconds * 1e3)} ms`;
  return seconds < 1e-6 ? "<1 µs" : `${grouped(seconds * 1e6)} µs`;
}

/** @param {number} bytes */
export function bytesText(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  if (power === 0) return `${grouped(bytes)} B`;
  return `${threeDigits(bytes / 1024 ** power)} ${"KMGT"[power - 1]}iB`;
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
export function about(isEstimated) {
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
export function highest(values) {
  let most = 0;
  for (const value of values) most = Math.max(most, value ?? 0);
  return most;
}
