// The layer over the timeline on which a range is chosen, with the pointer or with keys.

/** @import { Grid } from "./data.js" */
/** @import { Range } from "./store.js" */
import { el } from "./dom.js";
import { momentText } from "./format.js";
import { positionOfSlice } from "./lane-picture.js";
import { choices, choose, subscribe } from "./store.js";
import { hideTooltip } from "./tooltip.js";

/** A shorter drag is a click, in pixels. */
const MIN_DRAG = 3;

/**
 * @param {Grid} grid
 * @returns {Range} The chosen one, or the whole.
 */
export function shownRange(grid) {
  return choices.range ?? { from: 0, to: grid.count };
}

/**
 * When a slice starts, in nanoseconds as `--from` counts them.
 * @param {Grid} grid
 * @param {number} slice
 */
export function timeOf(grid, slice) {
  return grid.start + Math.min(slice * grid.width, grid.duration);
}

/**
 * @param {Grid} grid
 * @param {(event: PointerEvent, position: number) => void} onHover A position is in slices.
 * @param {(event: PointerEvent, position: number) => Range | null} rangeAt What a click chooses.
 */
export function rangeBrush(grid, onHover, rangeAt) {
  const pane = el("div", "pane", edgeHandle(grid, "from"), edgeHandle(grid, "to"));
  const brush = el("div", { id: "brush" }, pane, el("div", "crosshair"));
  subscribe(["range"], () => {
    const { from, to } = shownRange(grid);
    brush.classList.toggle("has-range", choices.range !== null);
    brush.style.setProperty("--from", `${positionOfSlice(grid, from) * 100}%`);
    brush.style.setProperty("--to", `${positionOfSlice(grid, to) * 100}%`);
  });

  /** @param {PointerEvent} event */
  const positionOf = ({ clientX }) => {
    const { left, width } = brush.getBoundingClientRect();
    const share = (clientX - left) / width;
    return share >= 1 ? grid.count : (Math.max(share, 0) * grid.duration) / grid.width;
  };
  /** @type {{x: number, hasMoved: boolean, move: (edge: number) => void} | null} */
  let drag = null;
  brush.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const move = dragFrom(
      grid,
      /** @type {HTMLElement} */ (event.target),
      Math.round(positionOf(event)),
    );
    drag = { x: event.clientX, hasMoved: false, move };
    brush.setPointerCapture(event.pointerId);
    hideTooltip();
  });
  brush.addEventListener("pointermove", (event) => {
    brush.style.setProperty("--pointer", `${positionOfSlice(grid, positionOf(event)) * 100}%`);
    if (!drag) return onHover(event, positionOf(event));
    drag.hasMoved ||= Math.abs(event.clientX - drag.x) >= MIN_DRAG;
    if (drag.hasMoved) drag.move(Math.round(positionOf(event)));
  });
  brush.addEventListener("pointerup", (event) => {
    if (!drag || drag.hasMoved) return;
    const { from, to } = rangeAt(event, positionOf(event)) ?? { from: 0, to: grid.count };
    chooseBetween(grid, from, to);
  });
  brush.addEventListener("lostpointercapture", () => (drag = null));
  brush.addEventListener("pointerleave", hideTooltip);
  return brush;
}

/**
 * What a drag does: it moves an edge or the whole range, or else makes a new one.
 * @param {Grid} grid
 * @param {HTMLElement} target
 * @param {number} start
 * @returns {(edge: number) => void}
 */
function dragFrom(grid, target, start) {
  const { from, to } = shownRange(grid);
  if (target.matches(".has-range .pane")) {
    return (edge) => {
      const shift = Math.max(-from, Math.min(edge - start, grid.count - to));
      chooseBetween(grid, from + shift, to + shift);
    };
  }
  const anchor = target.id === "range-from" ? to : target.id === "range-to" ? from : start;
  return (edge) => chooseBetween(grid, anchor, edge);
}

/**
 * @param {Grid} grid
 * @param {number} one
 * @param {number} other
 */
export function chooseBetween({ count }, one, other) {
  const from = Math.min(one, other, count - 1);
  const to = Math.max(one, other, from + 1);
  choose({ range: from === 0 && to === count ? null : { from, to } });
}

/**
 * @param {Grid} grid
 * @param {keyof Range} side
 */
function edgeHandle(grid, side) {
  const handle = el("div", {
    id: `range-${side}`,
    role: "slider",
    tabindex: 0,
    "aria-label": side === "from" ? "Start of the range" : "End of the range",
    "aria-valuemin": 0,
    "aria-valuemax": grid.count,
  });
  subscribe(["range"], () => {
    const edge = shownRange(grid)[side];
    handle.ariaValueNow = String(edge);
    handle.ariaValueText = `${momentText(timeOf(grid, edge), grid.width)} s`;
  });
  handle.addEventListener("keydown", (event) => {
    if (event.key === "Escape") return choose({ range: null });
    const step = event.shiftKey ? 1 : 8;
    const shift = { ArrowLeft: -step, ArrowRight: step, Home: -Infinity, End: Infinity }[event.key];
    if (!shift || event.altKey) return;
    event.preventDefault();
    const { from, to } = shownRange(grid);
    if (side === "from") chooseBetween(grid, Math.max(0, Math.min(from + shift, to - 1)), to);
    else chooseBetween(grid, from, Math.min(grid.count, Math.max(to + shift, from + 1)));
  });
  return handle;
}
