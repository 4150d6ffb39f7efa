// What the two pictures have in common.

import { el } from "./dom.js";
import { colourOf } from "./theme.js";

/**
 * Clears a canvas, and readies it to be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function clearCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return { context, width, height };
}

/**
 * Calls `draw` whenever what is drawn in `element` has gone stale.
 * @param {Element} element
 * @param {() => void} draw
 */
export function redrawOnChange(element, draw) {
  let drawnWidth = 0;
  new ResizeObserver(() => {
    // Drawing may change the height, which an observer must not do.
    if (drawnWidth !== element.clientWidth) requestAnimationFrame(draw);
    drawnWidth = element.clientWidth;
  }).observe(element);
  addEventListener("themechange", draw);
}

/**
 * Slanted stripes, which mark an estimate.
 * @param {CanvasRenderingContext2D} context
 */
export function stripes(context) {
  const size = Math.round(7 * devicePixelRatio);
  const tile = el("canvas", { width: size, height: size });
  const tileContext = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
  tileContext.strokeStyle = colourOf("stripe");
  tileContext.lineWidth = size / 4;
  for (const shift of [-size, 0, size]) {
    tileContext.moveTo(shift - size, 2 * size);
    tileContext.lineTo(shift + 2 * size, -size);
  }
  tileContext.stroke();
  const pattern = /** @type {CanvasPattern} */ (context.createPattern(tile, "repeat"));
  pattern.setTransform(new DOMMatrix().scale(1 / devicePixelRatio));
  return pattern;
}
