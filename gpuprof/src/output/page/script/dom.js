// Builds elements. Strings only ever become text, so names from the target cannot act.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string | number>} attributes Or only its classes.
 * @param {...(Child | Child[])} children
 */
export function el(tag, attributes = "", ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value !== "") element.setAttribute(name, String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {...(Child | Child[])} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
}

/**
 * Spells out control characters, and those that would reorder the text around them.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** @param {string} selector Of something that page.html has. */
export function pageElement(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * @param {string} text
 * @param {() => void} act
 * @param {Record<string, string>} attributes
 */
export function button(text, act, attributes = {}) {
  const element = el("button", attributes, text);
  element.addEventListener("click", act);
  return element;
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Child | Child[]} aside What stands at the other end of its heading.
 * @param {...(Child | Child[])} body
 */
export function section(id, title, aside, ...body) {
  const heading = el("div", "heading", el("h2", "", title), aside);
  return el("section", { id, "aria-label": title }, heading, ...body);
}

/**
 * Stands where data would be.
 * @param {string} what
 * @param {string} why
 */
export function missing(what, why) {
  return el("p", "missing", el("strong", "", `${what}: `), prose(why.replace(/\.?$/, ".")));
}

/** @param {string} text With code in backticks. */
export function prose(text) {
  return text.split("`").map((piece, index) => (index % 2 ? el("code", "", piece) : piece));
}

export function estimateTag() {
  const title = "From NVML's coarse readings. Only --kernel-times measures GPU time.";
  return el("span", { class: "tag estimate", title }, "estimated");
}

export function inferredTag() {
  const title = "From another thread's stack, or from samples near the launch.";
  return el("span", { class: "tag estimate", title }, "inferred");
}

/** @param {string} colour The name of a variable in theme.css. */
export function swatch(colour) {
  const element = el("i", "swatch");
  element.style.background = `var(--${colour})`;
  return element;
}

/** @param {[colour: string, name: string][]} entries */
export function legend(entries) {
  return entries.map(([colour, name]) => el("span", "key", swatch(colour), name));
}

/**
 * A bar that is filled to `share`.
 * @param {number} share
 * @param {string} colour
 */
export function progressBar(share, colour) {
  const element = el("span", "progress-bar");
  element.style.setProperty("--share", `${Math.min(share, 1) * 100}%`);
  element.style.setProperty("--colour", `var(--${colour})`);
  return element;
}
