// Tables of figures that can be sorted and filtered.

/** @import { Child } from "./dom.js" */
import { button, el, fill, progressBar } from "./dom.js";
import { estimateMark, grouped, maxOf } from "./format.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number | null} value
 * @property {(value: number) => string} text
 * @property {string} [colour] Of its bars.
 * @property {boolean} [isEstimated] Then it has no bars, and nothing is ranked by it.
 */

const FIRST_ROWS = 12;
const FURTHER_ROWS = 100;

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {number | null} value
 * @param {number} most The value that fills its bar.
 */
export function figureCell({ text, colour, isEstimated = false }, value, most) {
  if (value === null) return el("td", "figure faint", "unknown");
  if (value === 0) return el("td", { class: "figure faint", title: "None" }, "–");
  const bar = colour && !isEstimated && progressBar(value / most, colour);
  return el(
    "td",
    isEstimated ? "figure muted" : "figure",
    estimateMark(isEstimated) + text(value),
    bar,
  );
}

/**
 * The value that fills each column's bars. Columns in one unit share a scale.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 */
export function barMaxima(columns, rows) {
  const maxima = columns.map((column) => (column.isEstimated ? 0 : maxOf(rows.map(column.value))));
  return columns.map(({ text }) =>
    maxOf(maxima.filter((_, index) => columns[index].text === text)),
  );
}

/**
 * @template Row
 * @param {Column<Row>} column
 */
export function columnTitle({ title, isEstimated }) {
  return isEstimated ? `${title} (est.)` : title;
}

/**
 * @template Row
 * @param {object} table
 * @param {string} table.title Of the first column, which gives back the order that the rows came in.
 * @param {Row[]} table.rows
 * @param {(row: Row) => Child[]} table.name
 * @param {(row: Row) => Row[]} [table.parts] Rows that go under it.
 * @param {Column<Row>[]} table.columns
 * @param {{field: HTMLInputElement, text: (row: Row) => string}} [table.filter]
 */
export function figureTable({ title, rows, name, parts, columns, filter }) {
  const maxima = barMaxima(columns, rows);
  /** Those whose parts are shown. */
  const opened = new Set(rows.slice(0, 1));
  const body = el("tbody");
  let limit = FIRST_ROWS;
  /** @type {Column<Row> | null} */
  let order = null;

  const more = button(
    "",
    () => {
      limit += FURTHER_ROWS;
      update();
    },
    { class: "more quiet" },
  );
  const heads = [null, ...columns].map((column) => {
    const text = column ? columnTitle(column) : title;
    const sort = () => {
      order = column;
      update();
    };
    const attributes = { scope: "col", class: column ? "figure" : "" };
    return el("th", attributes, column?.isEstimated ? text : button(text, sort));
  });

  /** @type {(row: Row, look: string, opener?: Child) => HTMLElement} */
  const tableRow = (row, look, opener) => {
    const cells = columns.map((column, index) =>
      figureCell(column, column.value(row), maxima[index]),
    );
    return el("tr", look, el("td", "subject", opener, name(row)), cells);
  };

  /** @param {Row} row */
  function withParts(row) {
    const inner = (parts?.(row) ?? []).map((part) => tableRow(part, "inner"));
    const show = () => {
      opener.ariaExpanded = String(opened.has(row));
      for (const element of inner) element.hidden = !opened.has(row);
    };
    const flip = () => {
      if (!opened.delete(row)) opened.add(row);
      show();
    };
    const opener = button("", flip, { class: "opener", "aria-label": "Inner lines" });
    show();
    return [tableRow(row, "", inner.length > 0 && opener), ...inner];
  }

  function update() {
    const wanted = filter?.field.value.toLowerCase();
    const kept = rows.filter((row) => !wanted || filter?.text(row).toLowerCase().includes(wanted));
    const value = order?.value;
    if (value) kept.sort((a, b) => (value(b) ?? -1) - (value(a) ?? -1));
    const shown = kept.slice(0, limit).flatMap(withParts);
    const nothing = el("tr", "", el("td", { class: "muted", colspan: heads.length }, "No match"));
    fill(body, shown.length > 0 ? shown : nothing);
    columns.forEach(
      (column, index) => (heads[index + 1].ariaSort = column === order ? "descending" : null),
    );
    fill(more, `Show more (${grouped(kept.length - limit)} left)`);
    more.hidden = kept.length <= limit;
  }
  filter?.field.addEventListener("input", update);
  update();
  return [el("div", "scroller", el("table", "", el("thead", "", el("tr", "", heads)), body)), more];
}
