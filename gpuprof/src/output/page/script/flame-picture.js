// Where the boxes of a flame graph go, and how they look.

/** @import { Box } from "./boxes.js" */
import { clearCanvas, stripes } from "./canvas.js";
import { visible } from "./dom.js";
import { colourOf } from "./theme.js";

export const ROW_HEIGHT = 21;
export const FLAME_FONT = '450 11.5px "Inter", system-ui, sans-serif';
const MIN_BOX_WIDTH = 0.6;
const MIN_LABEL_WIDTH = 26;

/** @type {Record<string, [colour: string, name: string]>} By a frame's kind. */
export const KIND_STYLES = {
  own: ["frame-own", "Your code"],
  library: ["frame-library", "Library"],
  operator: ["frame-operator", "Operator"],
  native: ["frame-native", "Native"],
  cuda: ["frame-cuda", "CUDA call"],
  kernel: ["frame-kernel", "Kernel"],
  bytes: ["frame-bytes", "Memory"],
  failed: ["frame-failed", "Failed"],
  wait: ["frame-wait", "Waiting"],
  gpu: ["frame-gpu", "GPU"],
  estimate: ["frame-gpu", "GPU"],
  idle: ["frame-idle", "GPU idle"],
};

/** @typedef {{box: Box, left: number, width: number}} Placed */

/**
 * The boxes of each row, from left to right, when `focus` fills the width.
 * @param {Box} focus
 * @param {number} width
 * @returns {Placed[][]}
 */
export function layOut(focus, width) {
  const rows = focus.path.map((box) => [{ box, left: 0, width }]);
  const scale = width / focus.weight;
  for (;;) {
    const row = [];
    for (let { box: parent, left } of rows[rows.length - 1]) {
      for (const box of parent.children) {
        if (box.weight * scale < MIN_BOX_WIDTH) break;
        row.push({ box, left, width: box.weight * scale });
        left += box.weight * scale;
      }
    }
    if (row.length === 0) return rows;
    rows.push(row);
  }
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Placed[][]} rows
 * @param {{top: number, focus: Box, outlined: Box | null, matches: boolean[] | null}} state
 */
export function paintFlame(canvas, rows, { top, focus, outlined, matches }) {
  const { context, height } = clearCanvas(canvas);
  const estimate = stripes(context);
  context.font = FLAME_FONT;
  context.textBaseline = "middle";
  const shown = rows.slice(Math.floor(top / ROW_HEIGHT), Math.ceil((top + height) / ROW_HEIGHT));
  for (const { box, left, width } of shown.flat()) {
    const y = box.depth * ROW_HEIGHT - top;
    const isFaint = matches ? !matches[box.frame] : box.depth < focus.depth;
    const colour = matches?.[box.frame] ? "frame-match" : KIND_STYLES[box.kind]?.[0];
    context.globalAlpha = isFaint ? 0.28 : 1;
    context.fillStyle = colourOf(colour ?? "frame-other");
    context.beginPath();
    context.roundRect(left, y, width > 2 ? width - 1 : width, ROW_HEIGHT - 1, width > 8 ? 3 : 0);
    context.fill();
    if (box.isEstimated) {
      context.fillStyle = estimate;
      context.fill();
    }
    context.globalAlpha = 1;
    context.fillStyle = colourOf(isFaint ? "muted" : "frame-text");
    context.strokeStyle = colourOf("text");
    if (box === outlined) {
      context.lineWidth = 1.5;
      context.stroke();
    }
    if (width < MIN_LABEL_WIDTH) continue;
    context.fillText(
      truncated(context, visible(box.label), width - 11),
      left + 6,
      y + ROW_HEIGHT / 2,
    );
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} room
 */
function truncated(context, text, room) {
  const { width } = context.measureText(text);
  if (width <= room) return text;
  let length = Math.floor((text.length * room) / width);
  while (length > 0 && context.measureText(`${text.slice(0, length)}…`).width > room) length--;
  return length > 0 ? `${text.slice(0, length)}…` : "";
}
