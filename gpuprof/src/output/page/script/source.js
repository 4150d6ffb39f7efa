// The source, with each line's figures beside it, and links to it.

/** @import { Data, LineRow, Place, SourceFile } from "./data.js" */
/** @import { Child } from "./dom.js" */
import { colouredLines } from "./code.js";
import { lineColumns } from "./columns.js";
import { el, fill, missing, section } from "./dom.js";
import { counted, fileName, sum } from "./format.js";
import { barMaxima, columnTitle, figureCell } from "./table.js";

export class Sources {
  #data;
  /** @type {Map<string, SourceFile>} Those with the highest ranked lines first. */
  #files = new Map();
  #picker = el("select", { id: "file", "aria-label": "File" });
  #listing = el("div", {
    class: "scroller listing",
    tabindex: 0,
    role: "region",
    "aria-label": "Listing",
  });

  /** @param {Data} data */
  constructor(data) {
    this.#data = data;
    const all = new Map(data.sources?.map((source) => [source.file, source]));
    for (const { file } of [...data.report.lines, ...all.values()]) {
      const source = all.get(file ?? "");
      if (source) this.#files.set(source.file, source);
    }
  }

  /**
   * @param {string | null} file
   * @param {number | null} line
   */
  textAt(file, line) {
    if (line === null) return null;
    const run = this.#files.get(file ?? "")?.runs.findLast((run) => run.first <= line);
    return run?.lines[line - run.first] ?? null;
  }

  /**
   * Null if the page lacks that line.
   * @param {string | null} file
   * @param {number | null} line
   * @param {string} text
   */
  link(file, line, text) {
    if (file === null || this.textAt(file, line) === null) return null;
    const link = el("a", { href: "#source", title: `${file}:${line}` }, text);
    link.addEventListener("click", () => {
      this.#open(file, line);
      // Following the link would take the focus away again.
      setTimeout(() => this.#listing.focus({ preventScroll: true }));
    });
    return link;
  }

  /** @param {Place} place */
  placeName({ function: name, file, line, label }) {
    if (file === null) return el("span", "place", el("span", "function", name ?? label));
    // Only a label has a library's path within its package.
    const path = /^[^(]* \(([^()]*?)(:\d+)?\)/.exec(label)?.[1] ?? fileName(file);
    const where = line === null ? path : `${path}:${line}`;
    const link = this.link(file, line, where) ?? el("span", { class: "muted", title: file }, where);
    return el("span", "place", el("span", "function", name), link);
  }

  section() {
    const files = [...this.#files.keys()];
    if (files.length === 0) {
      const why = this.#data.sources
        ? "none was recorded"
        : "this page was made with `--no-source`";
      return section("source", "Source", null, el("div", "card", missing("No source", why)));
    }
    fill(
      this.#picker,
      files.map((file) => el("option", "", file)),
    );
    this.#picker.addEventListener("change", () => this.#open(files[this.#picker.selectedIndex]));
    requestAnimationFrame(() => this.#open(files[0]));
    const tools = el(
      "div",
      "tools",
      el("span", "muted", counted(files.length, "file")),
      this.#picker,
    );
    return section("source", "Source", tools, el("div", "card", this.#listing));
  }

  /**
   * @param {string} file
   * @param {number | null} [line] Otherwise its highest ranked.
   */
  #open(file, line = this.#data.report.lines.find((row) => row.file === file)?.line) {
    this.#picker.selectedIndex = [...this.#files.keys()].indexOf(file);
    fill(this.#listing, sourceTable(this.#data, /** @type {SourceFile} */ (this.#files.get(file))));
    const row = /** @type {HTMLElement | null} */ (
      this.#listing.querySelector(`[data-line="${line}"]`)
    );
    row?.setAttribute("aria-current", "true");
    this.#listing.scrollTop = (row?.offsetTop ?? 0) - this.#listing.clientHeight / 2;
  }
}

/**
 * @param {Data} data
 * @param {SourceFile} source
 */
function sourceTable(data, { file, runs }) {
  const { lines, findings } = data.report;
  const outer = lines.filter((row) => row.file === file);
  const own =
    outer.length > 0 ? outer : lines.flatMap((row) => row.inner).filter((row) => row.file === file);
  const columns = lineColumns(data).columns.filter((column) => own.some(column.value));
  const maxima = barMaxima(columns, lines);
  /** @type {Map<number | null, LineRow[]>} A line may hold several functions, as with a comprehension. */
  const byLine = new Map();
  for (const row of own) byLine.set(row.line, [...(byLine.get(row.line) ?? []), row]);

  /** @param {LineRow[]} rows */
  const figuresOf = (rows) =>
    columns.map((column, index) => {
      const value = sum(rows.map(column.value));
      return value > 0 ? figureCell(column, value, maxima[index]) : el("td");
    });
  /** @type {Map<number, HTMLElement[]>} What stands on a whole function, above its first line with figures. */
  const functionRows = new Map();
  for (const row of byLine.get(null) ?? []) {
    const numbers = own.flatMap((other) => (other.function === row.function && other.line) || []);
    const line = numbers.length > 0 ? Math.min(...numbers) : runs[0].first;
    const words = el("td", "code muted", `All of ${row.function}: its lines are not told apart`);
    const element = el("tr", "has-figures", figuresOf([row]), el("td", "number"), words);
    functionRows.set(line, [...(functionRows.get(line) ?? []), element]);
  }

  /** @type {(code: HTMLElement, line: number) => Child} */
  const codeRow = (code, line) => {
    const figures = figuresOf(byLine.get(line) ?? []);
    const raised = findings.filter(
      (finding) => finding.line?.file === file && finding.line.line === line,
    );
    const tags = raised.map(({ title, kind }) => el("span", { class: "tag warning", title }, kind));
    const attributes = { "data-line": line, class: byLine.has(line) ? "has-figures" : "" };
    return el(
      "tr",
      attributes,
      figures,
      el("td", "number", String(line)),
      el("td", "code", code, tags),
    );
  };
  const rows = runs.flatMap(({ first, lines }, index) => {
    const skipped = first - (index > 0 ? runs[index - 1].first + runs[index - 1].lines.length : 1);
    const gap = el(
      "td",
      { colspan: columns.length + 2 },
      `${counted(skipped, "line")} not recorded`,
    );
    const codeRows = colouredLines(lines).flatMap((code, offset) => [
      ...(functionRows.get(first + offset) ?? []),
      codeRow(code, first + offset),
    ]);
    return [skipped > 0 && el("tr", "gap", gap), ...codeRows];
  });
  const heads = columns.map((column) =>
    el("th", { scope: "col", class: "figure" }, columnTitle(column)),
  );
  const head = el("tr", "", heads, el("th", "number", "Line"), el("th", "code", fileName(file)));
  return el("table", "", el("thead", "", head), el("tbody", "", rows));
}
