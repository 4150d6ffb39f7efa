// Colours Python source.

import { el } from "./dom.js";

/** Prism's patterns can take quadratic time, so longer lines stay plain. */
const MAX_COLOURED_CHARS = 1000;

/**
 * @param {string[]} lines In a row.
 * @returns {HTMLElement[]} One for each.
 */
export function colouredLines(lines) {
  const text = lines.map((line) => line.replaceAll("\n", "\\n")).join("\n");
  const isPlain = lines.some((line) => line.length > MAX_COLOURED_CHARS);
  const coloured = [el("code")];
  /** @type {(piece: PrismText, type: string) => void} */
  const add = (piece, type) => {
    if (Array.isArray(piece)) return piece.forEach((inner) => add(inner, type));
    if (typeof piece !== "string") return add(piece.content, `token-${piece.type}`);
    piece.split("\n").forEach((words, index) => {
      if (index > 0) coloured.push(el("code"));
      if (words) coloured[coloured.length - 1].append(el("span", type, words));
    });
  };
  add(isPlain ? text : Prism.tokenize(text, Prism.languages.python), "");
  return coloured;
}
