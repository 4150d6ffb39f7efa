// The flame graph with its controls.

/** @import { Box } from "./boxes.js" */
/** @import { Data, View } from "./data.js" */
/** @import { Sources } from "./source.js" */
import { rootBox } from "./boxes.js";
import { isShown, viewNamed } from "./data.js";
import { button, el, estimateTag, fill, legend, missing, pageElement } from "./dom.js";
import { FlameCanvas } from "./flame-canvas.js";
import { KIND_STYLES } from "./flame-picture.js";
import {
  counted,
  estimateMark,
  grouped,
  percentText,
  sum,
  timeText,
  weightText,
} from "./format.js";
import { choices, choose, subscribe } from "./store.js";
import { Graph, matchFrames } from "./weights.js";

/** @type {Record<string, string>} Titles that are not just the capitalised name. */
const VIEW_TITLES = {
  cpu: "CPU",
  gil: "GIL",
  gpu: "GPU",
  "gpu-idle": "GPU idle",
  "gpu-memory": "GPU memory",
};

/**
 * @param {Data} data
 * @param {Sources} sources
 */
export function flamePanel(data, sources) {
  let graph = new Graph(data, viewNamed(data, choices.view));

  let weights = graph.weigh(null, null);
  let root = rootBox(graph, weights, choices);
  let wasInverted = false;
  /** @type {boolean[] | null} */
  let matches = null;

  const caption = el("div", "caption");
  const found = el("span", { id: "found", "aria-live": "polite" });
  const empty = el("div", { id: "flame-empty" });
  const status = el("div", { id: "selected", "aria-live": "polite" });
  const keys = el("div", "legend");
  const zoomOut = button("Zoom out", () => picture.zoomOut(), { id: "zoom-out" });
  const picture = new FlameCanvas(root, {
    describe: (box) => [el("div", "name", box.label), el("div", "", boxFigures(box))],
    onSourceKey: () => status.querySelector("a")?.click(),
    onSelect(box, focus) {
      const { files, lines } = data.frames;
      const link = sources.link(files[box.frame], lines[box.frame], "Source");
      fill(status, el("span", "name", box.label), boxFigures(box), link);
      zoomOut.disabled = !focus.parent;
    },
  });

  const countMatches = () => {
    const shown = matches?.map(
      (isMatch, frame) => isMatch && isShown(data.frames, frame, choices.showsModel),
    );
    const weight = shown && graph.weightWith(weights, shown);
    const share =
      weight && `${weightText(weight, graph.view.unit)} · ${percentText(weight / root.weight)}`;
    fill(found, matches && (share || "No match"));
  };
  subscribe(["view", "process", "range", "isInverted", "foldsLibraries", "showsModel"], () => {
    const keepsZoom = graph.view.name === choices.view && wasInverted === choices.isInverted;
    if (graph.view.name !== choices.view) graph = new Graph(data, viewNamed(data, choices.view));
    wasInverted = choices.isInverted;
    weights = graph.weigh(choices.process, choices.range);
    root = rootBox(graph, weights, choices);

    const isEmpty = root.weight <= 0;
    picture.element.hidden = status.hidden = isEmpty;
    picture.show(root, keepsZoom);
    fill(empty, isEmpty && missing("Nothing to show", whyNothing(graph.view)));
    fill(caption, flameCaption(graph, weights, root));
    fill(keys, !isEmpty && flameLegend(graph));
    countMatches();
  });
  subscribe(["query"], () => {
    matches = choices.query ? matchFrames(data.frames, choices.query) : null;
    picture.highlight(matches);
    countMatches();
  });

  const tools = el(
    "div",
    "tools",
    found,
    searchField(),
    toggle("invert", "Invert", "isInverted", "Put the innermost frames first"),
    toggle(
      "fold",
      "Fold libraries",
      "foldsLibraries",
      "Hide calls from one library frame to another",
    ),
    (data.showsModel || data.frames.onlyIn.includes("model")) &&
      toggle(
        "model",
        "Model",
        "showsModel",
        "Show PyTorch's ranges, modules and operators, without its own frames",
      ),
    zoomOut,
  );
  return el(
    "div",
    "card flame",
    viewTabs(data),
    el("div", "toolbar", caption, tools),
    picture.element,
    empty,
    el("div", "footer", status, keys),
  );
}

/**
 * Searches the flame graph for a frame, in a view that has it.
 * @param {string} view
 * @param {Data} data
 * @param {number} frame
 */
export function findInFlame(view, { frames }, frame) {
  const showsModel = choices.showsModel && isShown(frames, frame, true);
  choose({ view, query: frames.labels[frame], process: null, range: null, showsModel });
  location.hash = "profile";
  pageElement("#profile").scrollIntoView();
  pageElement("#flame").focus({ preventScroll: true });
}

/** @param {View} view */
export function isEmptyView(view) {
  return !view.weights.some((weight) => weight > 0);
}

/** @param {View} view */
function whyNothing(view) {
  if (isEmptyView(view)) return view.whyEmpty;
  const places = [choices.process && "for this process", choices.range && "in this range"];
  return `this view has nothing ${places.filter(Boolean).join(" ")}`;
}

/** @param {Box} box */
function boxFigures(box) {
  const { unit } = box.graph.view;
  const own = box.weight - sum(box.children.map((child) => child.weight));
  const hasOwn = !choices.isInverted && box.children.length > 0 && own >= 1;
  return [
    el("strong", "", estimateMark(box.isEstimated) + weightText(box.weight, unit)),
    el("span", "muted", `${percentText(box.weight / box.path[0].weight)} of all`),
    hasOwn && el("span", "muted", `${weightText(own, unit)} self`),
    box.isEstimated && estimateTag(),
  ];
}

/**
 * @param {Graph} graph
 * @param {Float64Array} weights
 * @param {Box} root
 */
function flameCaption({ view, data, isEstimated }, weights, root) {
  if (root.weight <= 0) return [el("span", "muted", view.help)];
  const estimated = sum(weights.filter((_, node) => isEstimated[node]));
  const isAllEstimated = estimated > 0.9999 * root.weight;
  const title = `${grouped(root.weight)} ${view.unit}`;
  const total = estimateMark(isAllEstimated) + weightText(root.weight, view.unit);
  const step = timeText((view.span * data.grid.width) / 1e9);
  const isHeld = view.isLevel && choices.range;
  const what = view.name === "tensors" ? "Live tensors" : "Traced GPU memory";
  const held = `${what} at each process's peak in the range, checked every ${step}`;
  const { lumped } = view;
  const caveats = [
    lumped &&
      `Pruned: the ${counted(lumped.frames, "lightest frame")}, with ${weightText(lumped.weight, view.unit)} in all, are shown as [lighter stacks].`,
    view.span > 1 && choices.range && `In this view a range is exact only to ${step}.`,
  ];
  return [
    el("strong", { id: "total", title }, total),
    isAllEstimated && estimateTag(),
    el("span", "muted", isHeld ? held : view.help),
    ...caveats.map((caveat) => caveat && el("span", "caveat", caveat)),
  ];
}

/** @param {Graph} graph */
function flameLegend({ view, data }) {
  const shown = view.frames.filter((frame) => isShown(data.frames, frame, choices.showsModel));
  const kinds = new Set(shown.map((frame) => data.frames.kinds[frame]));
  const styles = Object.entries(KIND_STYLES).filter(([kind]) => kinds.has(kind));
  const entries = new Map(styles.map(([, style]) => style));
  if (kinds.has("estimate")) entries.set("striped", "Estimated");
  return legend([...entries]);
}

/** @param {Data} data */
function viewTabs({ views }) {
  const tabs = views.map((view) => {
    const { name } = view;
    const radio = el("input", { type: "radio", name: "view", value: name });
    radio.addEventListener("change", () => choose({ view: name }));
    subscribe(["view"], () => (radio.checked = choices.view === name));
    const look = isEmptyView(view)
      ? { class: "is-empty", title: view.whyEmpty }
      : { class: "", title: view.help };
    return el("label", look, radio, VIEW_TITLES[name] ?? name[0].toUpperCase() + name.slice(1));
  });
  return el("div", { class: "tabs", role: "radiogroup", "aria-label": "View" }, tabs);
}

function searchField() {
  const title = "Text, or a /regular expression/";
  const field = el("input", {
    id: "search",
    type: "search",
    placeholder: "Search frames  ( / )",
    title,
  });
  field.ariaLabel = "Search frames";
  field.addEventListener("input", () => choose({ query: field.value }));
  subscribe(["query"], () => (field.value = choices.query));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || document.activeElement?.matches("[type=search]")) return;
    event.preventDefault();
    field.focus();
    field.select();
  });
  return field;
}

/**
 * @param {string} id
 * @param {string} text
 * @param {"isInverted" | "foldsLibraries" | "showsModel"} key
 * @param {string} title
 */
function toggle(id, text, key, title) {
  const element = button(text, () => choose({ [key]: !choices[key] }), { id, title });
  subscribe([key], () => (element.ariaPressed = String(choices[key])));
  return element;
}
