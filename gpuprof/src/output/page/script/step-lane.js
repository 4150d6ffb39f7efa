// The lane of steps, in which each can be chosen as the range.

/** @import { Data, Grid, Step } from "./data.js" */
/** @import { Plot } from "./lane-picture.js" */
/** @import { Lane } from "./lanes.js" */
/** @import { Range } from "./store.js" */
import { chooseBetween, shownRange } from "./brush.js";
import { el, swatch } from "./dom.js";
import { grouped, maxOf, timeText } from "./format.js";
import { choices, choose } from "./store.js";
import { colourOf } from "./theme.js";

/** A step that is longer than so many medians is cut off, so that the usual ones stay legible. */
const MAX_MEDIANS = 3;
/** In pixels: the narrowest bar of a slow step, and the narrowest that has a gap after it. */
const MIN_SLOW_WIDTH = 2;
const MIN_PARTED_WIDTH = 3;

/**
 * A step, with the slices that cover it, and the edges of its bar in slices.
 * @typedef {Step & Range & {left: number, right: number, isBrief: boolean, isSlow: boolean}} StepBar
 */

/**
 * Of several processes, it shows the one with the longest steps.
 * @param {Data} data
 * @param {string | null} process
 * @returns {Lane[]} None if there are no steps.
 */
export function stepLanes({ grid, timeline }, process) {
  const chosen = timeline.steps.filter((lane) => process === null || lane.process === process);
  if (chosen.length === 0) return [];
  const slowest = chosen.reduce((top, lane) => (lane.median > top.median ? lane : top));
  const { median, leastSlow, isThinned, listed } = slowest;
  const bars = listed.map((step) => stepBar(grid, step, leastSlow));
  const top = Math.min(1.25 * maxOf(listed.map((step) => step.length)), MAX_MEDIANS * median);
  /** @param {number} position */
  const barAt = (position) =>
    longestBar(bars.filter(({ left, right }) => left <= position && position < right));
  const legend = [{ name: "Step", colour: "step", values: [] }];
  if (bars.some((bar) => bar.isSlow)) {
    legend.push({ name: "Slow step", colour: "step-slow", values: [] });
  }
  const whose = chosen.length > 1 && `Slowest of ${chosen.length}: ${slowest.process}`;
  /** @type {Lane} */
  const lane = {
    title: "Steps",
    detail: whose || (isThinned ? "The longest at each time" : "Click one to choose it"),
    layers: legend,
    top,
    text: stepLength,
    summary: () =>
      choices.range ? rangeSummary(bars, choices.range) : `median ${stepLength(median)}`,
    items: {
      keys: "The arrow keys choose a step, and with Shift a slow one",
      paint: (plot) => bars.forEach((bar) => paintBar(plot, bar, top)),
      describe: (position) => barFigures(barAt(position), median),
      rangeAt: barAt,
      press: (event) => chooseStepByKey(event, grid, bars),
    },
  };
  return [lane];
}

/** @param {number} nanoseconds */
function stepLength(nanoseconds) {
  return timeText(nanoseconds / 1e9);
}

/**
 * @param {Grid} grid
 * @param {Step} step
 * @param {number | null} leastSlow
 * @returns {StepBar}
 */
function stepBar({ width, count }, step, leastSlow) {
  const start = step.start / width;
  const end = (step.start + step.length) / width;
  const from = Math.min(Math.floor(start), count - 1);
  const to = Math.max(Math.min(Math.ceil(end), count), from + 1);
  // One that is shorter than a slice may stand for others that are not listed.
  const isBrief = step.length < width;
  const [left, right] = isBrief ? [from, to] : [start, end];
  const isSlow = step.length >= (leastSlow ?? Infinity);
  return { ...step, from, to, left, right, isBrief, isSlow };
}

/** @param {StepBar[]} bars */
function longestBar(bars) {
  return bars.length > 0 ? bars.reduce((top, bar) => (bar.length > top.length ? bar : top)) : null;
}

/**
 * The step that was chosen, or else the longest in the range.
 * @param {StepBar[]} bars
 * @param {Range} range
 */
function rangeSummary(bars, { from, to }) {
  const own = longestBar(bars.filter((bar) => bar.from === from && bar.to === to));
  if (own) return `no. ${grouped(own.number)} · ${stepLength(own.length)}`;
  const longest = longestBar(bars.filter((bar) => bar.left < to && bar.right > from));
  return longest ? `up to ${stepLength(longest.length)}` : "none";
}

/**
 * @param {Plot} plot
 * @param {StepBar} bar
 * @param {number} top
 */
function paintBar({ context, x, y }, { left, right, length, isBrief, isSlow }, top) {
  const room = x(right) - x(left);
  const gap = isBrief || room < MIN_PARTED_WIDTH ? 0 : 1;
  const width = Math.max(room - gap, isSlow ? MIN_SLOW_WIDTH : 0);
  const height = y(0) - y(Math.min(length, top));
  // A slow step is never covered by its neighbours.
  context.globalCompositeOperation = isSlow ? "source-over" : "destination-over";
  context.fillStyle = colourOf(isSlow ? "step-slow" : "step");
  context.fillRect(x(left), y(0) - height, width, height);
}

/**
 * @param {StepBar | null} bar
 * @param {number} median
 */
function barFigures(bar, median) {
  if (!bar) return [el("div", "muted", "No whole step at this moment")];
  const { number, length, isSlow } = bar;
  return [
    el("div", "name", `Step ${grouped(number)}`),
    el(
      "div",
      "",
      swatch(isSlow ? "step-slow" : "step"),
      isSlow ? "Slow" : "Length",
      el("strong", "", stepLength(length)),
    ),
    el("div", "muted", `${(length / Math.max(median, 1)).toFixed(1)} times the median`),
  ];
}

/**
 * Steps that are covered by the same slices count as one.
 * @param {KeyboardEvent} event
 * @param {Grid} grid
 * @param {StepBar[]} bars
 */
function chooseStepByKey(event, grid, bars) {
  if (event.key === "Escape") return choose({ range: null });
  if (event.altKey) return;
  const { from, to } = shownRange(grid);
  const wanted = bars.filter((bar) => bar.isSlow || !event.shiftKey);
  /** @type {(bar: StepBar, side: number) => boolean} */
  const isOnSide = (bar, side) => !choices.range || side * (bar.from - from || bar.to - to) > 0;
  /** @type {Record<string, StepBar | undefined>} */
  const targets = {
    ArrowLeft: wanted.findLast((bar) => isOnSide(bar, -1)),
    ArrowRight: wanted.find((bar) => isOnSide(bar, 1)),
    Home: wanted[0],
    End: wanted.at(-1),
  };
  if (!(event.key in targets)) return;
  event.preventDefault();
  const target = targets[event.key];
  if (target) chooseBetween(grid, target.from, target.to);
}
