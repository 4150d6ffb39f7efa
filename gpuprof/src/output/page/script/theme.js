// Light and dark: the system's choice, until the reader makes another.

import { el, pageElement } from "./dom.js";

const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");
/** @type {Map<string, string>} */
const resolvedColours = new Map();

function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : SYSTEM_IS_DARK.matches;
}

export function startTheme() {
  const toggle = pageElement("#theme");
  const apply = () => {
    toggle.ariaPressed = String(isDark());
    resolvedColours.clear();
    dispatchEvent(new Event("themechange"));
  };
  toggle.addEventListener("click", () => {
    document.documentElement.dataset.theme = isDark() ? "light" : "dark";
    apply();
  });
  SYSTEM_IS_DARK.addEventListener("change", apply);
  apply();
}

/**
 * A variable of theme.css, as a canvas takes it.
 * @param {string} name
 */
export function colourOf(name) {
  let colour = resolvedColours.get(name);
  if (!colour) {
    const probe = document.body.appendChild(el("i"));
    probe.style.color = `var(--${name})`;
    colour = getComputedStyle(probe).color;
    probe.remove();
    resolvedColours.set(name, colour);
  }
  return colour;
}
