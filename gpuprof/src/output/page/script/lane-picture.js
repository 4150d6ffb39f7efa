// Draws a lane of the timeline.

/** @import { Grid } from "./data.js" */
/** @import { Lane, Layer } from "./lanes.js" */
import { blank, stripes } from "./canvas.js";
import { highest } from "./format.js";
import { colourOf } from "./theme.js";

/**
 * @typedef {object} Plot
 * @property {CanvasRenderingContext2D} pen
 * @property {(slice: number) => number} x
 * @property {(value: number) => number} y
 */

/**
 * Where a slice starts, as a share of the timeline's width.
 * @param {Grid} grid
 * @param {number} slice
 */
export function placeOf(grid, slice) {
  return Math.min(1, (slice * grid.width) / Math.max(grid.duration, 1));
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Lane} lane
 * @param {Grid} grid
 */
export function paintLane(canvas, lane, grid) {
  const { pen, width, height } = blank(canvas);
  const top = lane.top ?? 1.08 * highest(lane.layers.flatMap((layer) => layer.values));
  /** @type {Plot} On whole pixels, or neighbours would leave seams. */
  const plot = {
    pen,
    x: (slice) => Math.round(placeOf(grid, slice) * width * devicePixelRatio) / devicePixelRatio,
    y: (value) => height * (1 - value / top),
  };
  const floors = new Float64Array(grid.count);
  for (const layer of lane.layers) {
    if (layer.isLine) paintLine(plot, layer);
    else paintArea(plot, layer, floors, lane.isEstimated ?? false);
  }
  if (!lane.marksGaps) return;
  const gaps = lane.layers[0].values.map((value) => (value === null ? top : 0));
  paintArea(plot, { name: "", colour: "unknown", values: gaps }, floors, false);
}

/**
 * @param {Plot} plot
 * @param {Layer} layer
 * @param {Float64Array} floors What is already stacked in each slice. This adds to them.
 * @param {boolean} isEstimated
 */
function paintArea({ pen, x, y }, { colour, values }, floors, isEstimated) {
  pen.beginPath();
  values.forEach((value, slice) => {
    if (!value) return;
    const floor = y(floors[slice]);
    floors[slice] += value;
    pen.rect(x(slice), floor, x(slice + 1) - x(slice), y(floors[slice]) - floor);
  });
  pen.fillStyle = colourOf(colour);
  pen.fill();
  if (!isEstimated) return;
  pen.fillStyle = stripes(pen);
  pen.fill();
}

/**
 * @param {Plot} plot
 * @param {Layer} layer
 */
function paintLine({ pen, x, y }, { colour, values }) {
  pen.beginPath();
  values.forEach((value, slice) => {
    if (value === null) return;
    if ((values[slice - 1] ?? null) === null) pen.moveTo(x(slice), y(value));
    else pen.lineTo(x(slice), y(value));
    pen.lineTo(x(slice + 1), y(value));
  });
  pen.strokeStyle = colourOf(colour);
  pen.lineWidth = 1.5;
  pen.stroke();
}
