// The flame graph's picture as a control: scrolling, pointing, zooming and keys.

/** @import { Box } from "./boxes.js" */
/** @import { Placed } from "./flame-picture.js" */
import { redrawOnChange } from "./canvas.js";
import { el } from "./dom.js";
import { ROW_HEIGHT, layOut, paintFlame } from "./flame-picture.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const MIN_ROWS = 10;
const MAX_ROWS = 28;
const MIN_VISIBLE_WIDTH = 8;
const FLAME_KEYS =
  "Flame graph. Arrow keys move, Enter zooms, Escape zooms out, S opens the source.";

/**
 * @typedef {object} FlameHost
 * @property {(box: Box) => Node[]} describe
 * @property {(selected: Box, focus: Box) => void} onSelect
 * @property {() => void} onSourceKey
 */

export class FlameCanvas {
  #canvas = el("canvas");
  #content = el("div", "", this.#canvas);
  element = el(
    "div",
    { id: "flame", tabindex: 0, role: "application", "aria-label": FLAME_KEYS },
    this.#content,
  );
  /** @type {Placed[][]} */
  #rows = [];
  /** @type {boolean[] | null} */
  #matches = null;
  /** @type {Box | null} */
  #hovered = null;
  /** What the reader last zoomed to. It outlasts a range in which it has no weight. */
  #wanted;
  #focus;
  #selected;
  #host;

  /**
   * @param {Box} root
   * @param {FlameHost} host
   */
  constructor(root, host) {
    this.#wanted = this.#focus = this.#selected = root;
    this.#host = host;
    redrawOnChange(this.element, () => this.#arrange());
    this.element.addEventListener("scroll", () => this.#hover(null));
    this.element.addEventListener("keydown", (event) => this.#press(event));
    for (const type of ["focus", "blur"]) this.element.addEventListener(type, () => this.#paint());
    this.#canvas.addEventListener("mousemove", (event) => this.#hover(event));
    this.#canvas.addEventListener("mouseleave", () => this.#hover(null));
    this.#canvas.addEventListener("click", (event) => {
      const box = this.#boxAt(event);
      if (box) this.zoom(box);
    });
  }

  /**
   * @param {Box} root
   * @param {boolean} keepsZoom
   */
  show(root, keepsZoom) {
    if (!keepsZoom) return this.zoom(root);
    this.#focus = root.nearest(this.#wanted);
    this.#arrange();
    this.#select(this.#focus);
  }

  /** @param {boolean[] | null} matches By frame. */
  highlight(matches) {
    this.#matches = matches;
    this.#paint();
  }

  /** @param {Box} box */
  zoom(box) {
    this.#wanted = this.#focus = box;
    this.#arrange();
    this.element.scrollTop = (box.depth - 3) * ROW_HEIGHT;
    this.#hover(null);
    this.#select(box);
  }

  zoomOut() {
    this.zoom(this.#focus.path[0]);
  }

  #arrange() {
    this.#rows = layOut(this.#focus, Math.max(this.element.clientWidth, 1));
    // Rows that hold only slivers are left to scrolling.
    const lastWide = this.#rows.findLastIndex((row) =>
      row.some(({ width }) => width > MIN_VISIBLE_WIDTH),
    );
    const rows = Math.max(Math.min(lastWide + 2, this.#rows.length), MIN_ROWS);
    this.#content.style.height = `${Math.max(this.#rows.length, rows) * ROW_HEIGHT}px`;
    this.#canvas.style.height = `${Math.min(rows, MAX_ROWS) * ROW_HEIGHT}px`;
    this.element.style.height = this.#canvas.style.height;
    this.#paint();
  }

  #paint() {
    const cursor = this.element.matches(":focus-visible") ? this.#selected : null;
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    this.#canvas.classList.toggle("has-more", scrollTop + clientHeight < scrollHeight - 1);
    paintFlame(this.#canvas, this.#rows, {
      top: scrollTop,
      focus: this.#focus,
      outlined: this.#hovered ?? cursor,
      matches: this.#matches,
    });
  }

  /** @param {Box} box */
  #select(box) {
    this.#selected = box;
    this.#host.onSelect(box, this.#focus);
    this.#paint();
  }

  /** @param {MouseEvent} event */
  #boxAt({ offsetX, offsetY }) {
    const row = this.#rows[Math.floor((offsetY + this.element.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ left, width }) => offsetX >= left && offsetX < left + width)?.box ?? null;
  }

  /** @param {MouseEvent | null} event */
  #hover(event) {
    const box = event && this.#boxAt(event);
    if (event && box) showTooltip(event, this.#host.describe(box));
    else hideTooltip();
    if (event && box === this.#hovered) return;
    this.#hovered = box;
    this.#canvas.style.cursor = box ? "pointer" : "";
    this.#paint();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const box = this.#selected;
    const row = this.#rows[box.depth] ?? [];
    const index = row.findIndex((placed) => placed.box === box);
    const below = this.#rows[box.depth + 1]?.find((placed) => placed.box.parent === box);
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => this.#moveTo(box.parent),
      ArrowDown: () => this.#moveTo(below?.box),
      ArrowLeft: () => this.#moveTo(row[index - 1]?.box),
      ArrowRight: () => this.#moveTo(row[index + 1]?.box),
      Enter: () => this.zoom(box),
      Escape: () => this.zoomOut(),
      s: () => this.#host.onSourceKey(),
    };
    const action = actions[event.key === "S" ? "s" : event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  /** @param {Box | null | undefined} box */
  #moveTo(box) {
    if (!box) return;
    const { scrollTop, clientHeight } = this.element;
    const top = box.depth * ROW_HEIGHT;
    this.element.scrollTop = Math.max(Math.min(scrollTop, top), top + ROW_HEIGHT - clientHeight);
    this.#hovered = null;
    this.#select(box);
  }
}
