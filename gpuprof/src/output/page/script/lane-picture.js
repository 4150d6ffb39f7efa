// Draws a lane of the timeline.

/** @import { Grid } from "./data.js" */
/** @import { Lane, Layer } from "./lanes.js" */
import { clearCanvas, stripes } from "./canvas.js";
import { maxOf } from "./format.js";
import { colourOf } from "./theme.js";

/**
 * @typedef {object} Plot
 * @property {CanvasRenderingContext2D} context
 * @property {(slice: number) => number} x
 * @property {(value: number) => number} y
 */

/**
 * Where a slice starts, as a share of the timeline's width.
 * @param {Grid} grid
 * @param {number} slice
 */
export function positionOfSlice(grid, slice) {
  return Math.min(1, (slice * grid.width) / Math.max(grid.duration, 1));
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Lane} lane
 * @param {Grid} grid
 */
export function paintLane(canvas, lane, grid) {
  const { context, width, height } = clearCanvas(canvas);
  const top = lane.top ?? 1.08 * maxOf(lane.layers.flatMap((layer) => layer.values));
  /** @type {Plot} On whole pixels, or neighbours would leave seams. */
  const plot = {
    context,
    x: (slice) =>
      Math.round(positionOfSlice(grid, slice) * width * devicePixelRatio) / devicePixelRatio,
    y: (value) => height * (1 - value / top),
  };
  if (lane.items) return lane.items.paint(plot);
  const floors = new Float64Array(grid.count);
  for (const layer of lane.layers) {
    if (layer.isInFront) floors.fill(0);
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
function paintArea({ context, x, y }, { colour, values }, floors, isEstimated) {
  context.beginPath();
  values.forEach((value, slice) => {
    if (!value) return;
    const floor = y(floors[slice]);
    floors[slice] += value;
    context.rect(x(slice), floor, x(slice + 1) - x(slice), y(floors[slice]) - floor);
  });
  context.fillStyle = colourOf(colour);
  context.fill();
  if (!isEstimated) return;
  context.fillStyle = stripes(context);
  context.fill();
}

/**
 * @param {Plot} plot
 * @param {Layer} layer
 */
function paintLine({ context, x, y }, { colour, values }) {
  context.beginPath();
  values.forEach((value, slice) => {
    if (value === null) return;
    if ((values[slice - 1] ?? null) === null) context.moveTo(x(slice), y(value));
    else context.lineTo(x(slice), y(value));
    context.lineTo(x(slice + 1), y(value));
  });
  context.strokeStyle = colourOf(colour);
  context.lineWidth = 1.5;
  context.stroke();
}
