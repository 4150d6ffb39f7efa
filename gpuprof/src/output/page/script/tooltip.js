// The one box that follows the pointer.

/** @import { Child } from "./dom.js" */
import { fill, pageElement } from "./dom.js";

const POINTER_GAP = 14;

/**
 * @param {MouseEvent} pointer
 * @param {...(Child | Child[])} content
 */
export function showTooltip({ clientX, clientY }, ...content) {
  const tooltip = pageElement("#tooltip");
  fill(tooltip, ...content);
  tooltip.hidden = false;
  /** @type {(at: number, size: number, room: number) => number} */
  const place = (at, size, room) =>
    at + size + 2 * POINTER_GAP < room ? at + POINTER_GAP : Math.max(0, at - POINTER_GAP - size);
  const left = place(clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.translate = `${left}px ${place(clientY, tooltip.offsetHeight, innerHeight)}px`;
}

export function hideTooltip() {
  pageElement("#tooltip").hidden = true;
}
