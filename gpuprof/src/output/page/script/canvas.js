// What the two pictures have in common.

import { el } from "./dom.js";
import { colourOf } from "./theme.js";

/**
 * Clears a canvas, and readies it to be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function blank(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { pen, width, height };
}

/**
 * Calls `draw` whenever what is drawn in `element` has gone stale.
 * @param {Element} element
 * @param {() => void} draw
 */
export function keepDrawn(element, draw) {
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
 * @param {CanvasRenderingContext2D} pen
 */
export function stripes(pen) {
  const size = Math.round(7 * devicePixelRatio);
  const tile = el("canvas", { width: size, height: size });
  const tilePen = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
  tilePen.strokeStyle = colourOf("stripe");
  tilePen.lineWidth = size / 4;
  for (const shift of [-size, 0, size]) {
    tilePen.moveTo(shift - size, 2 * size);
    tilePen.lineTo(shift + 2 * size, -size);
  }
  tilePen.stroke();
  const pattern = /** @type {CanvasPattern} */ (pen.createPattern(tile, "repeat"));
  pattern.setTransform(new DOMMatrix().scale(1 / devicePixelRatio));
  return pattern;
}
