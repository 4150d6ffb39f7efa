// The timeline, and the choices that it shares with the flame graph.

/** @import { Data, Grid, ThreadLane } from "./data.js" */
/** @import { Lane } from "./lanes.js" */
/** @import { Range } from "./store.js" */
import { rangeBrush, shownRange, timeOf } from "./brush.js";
import { redrawOnChange } from "./canvas.js";
import { processCount, viewNamed } from "./data.js";
import { button, el, fill, legend, prose, swatch } from "./dom.js";
import { counted, grouped, momentText, sum, timeText } from "./format.js";
import { paintLane } from "./lane-picture.js";
import { gpuLanes, missingLane, threadLane } from "./lanes.js";
import { stepLanes } from "./step-lane.js";
import { choices, choose, subscribe } from "./store.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const FIRST_THREADS = 4;
const MAX_TICKS = 12;

/** @param {Data} data */
export function timelinePanel(data) {
  const { grid, timeline } = data;
  /** @type {ReturnType<typeof laneRow>[]} */
  let rows = [];
  let showsAllThreads = false;
  const list = el("div");
  const keys = el("div", "legend");
  const more = button(
    "",
    () => {
      showsAllThreads = !showsAllThreads;
      rebuild();
    },
    { class: "quiet" },
  );

  const paint = () => rows.forEach(({ lane, canvas }) => canvas && paintLane(canvas, lane, grid));
  const summarise = () =>
    rows.forEach((row) => fill(row.figure, row.lane.summary(shownRange(grid))));
  function rebuild() {
    const { process } = choices;
    const threads = timeline.threads.filter(
      (thread) => process === null || thread.process === process,
    );
    const first = busyThreads(threads);
    const shown = showsAllThreads ? threads : first;
    const lanes = [
      ...stepLanes(data, process),
      ...gpuLanes(data, process),
      ...shown.map((thread) => threadLane(data, thread)),
    ];
    if (threads.length === 0) lanes.push(missingLane("Threads", whyNoThreads(data)));
    rows = lanes.map(laneRow);
    fill(
      list,
      rows.map((row) => row.element),
    );
    fill(keys, timelineLegend(lanes));
    const busiest = timeline.threadsLeftOut > 0 ? "the busiest" : "all";
    fill(
      more,
      showsAllThreads ? "Show fewer threads" : `Show ${busiest} ${threads.length} threads`,
    );
    more.hidden = threads.length === first.length;
    summarise();
    paint();
  }
  subscribe(["process"], rebuild);
  subscribe(["range"], summarise);
  redrawOnChange(list, paint);

  /** @param {PointerEvent} event */
  const rowAt = ({ clientY }) =>
    rows.find(({ element }) => clientY < element.getBoundingClientRect().bottom);
  /** @type {(event: PointerEvent, position: number) => Range | null} */
  const rangeAt = (event, position) => rowAt(event)?.lane.items?.rangeAt(position) ?? null;
  /** @type {(event: PointerEvent, position: number) => void} */
  const hover = (event, position) => {
    const row = rowAt(event);
    const slice = Math.min(Math.floor(position), grid.count - 1);
    brush.classList.toggle("is-on-item", rangeAt(event, position) !== null);
    if (!row?.canvas) return hideTooltip();
    showTooltip(event, row.lane.items?.describe(position) ?? sliceFigures(grid, row.lane, slice));
  };
  const brush = rangeBrush(grid, hover, rangeAt);
  const chart = el("div", "chart", timeAxis(grid), list, brush);
  const leftOut = timeline.threadsLeftOut;
  const caveat =
    leftOut > 0 && el("span", "muted", `No lanes for ${counted(leftOut, "quieter thread")}`);
  return el(
    "div",
    "card timeline",
    el("div", "scroller", chart),
    el("div", "footer", el("div", "", more, caveat), keys),
  );
}

/** @param {Data} data */
export function sharedControls(data) {
  const { grid, frames } = data;
  const readout = el("span", { id: "range" });
  const clear = button("Clear range", () => choose({ range: null }), { id: "clear-range" });
  subscribe(["range"], () => {
    const { range } = choices;
    clear.hidden = !range;
    if (!range) return fill(readout, el("span", "muted", "Drag on the timeline to choose a range"));
    const [from, to] = [timeOf(grid, range.from), timeOf(grid, range.to)];
    const [start, end] = [from, to].map((time) => momentText(time, grid.width / 10));
    const title = "These flags choose the same time in any gpuprof command";
    const flags = el("code", { title }, `--from ${start} --to ${end}`);
    fill(readout, el("strong", "", timeText((to - from) / 1e9)), flags);
  });

  const processes = frames.labels.filter((_, frame) => frames.kinds[frame] === "process");
  processes.sort(new Intl.Collator("en", { numeric: true }).compare);
  const filter = el(
    "select",
    { id: "process", "aria-label": "Process" },
    el("option", "", `All processes (${grouped(processCount(frames))})`),
    processes.map((label) => el("option", "", label)),
  );
  filter.addEventListener("change", () =>
    choose({ process: processes[filter.selectedIndex - 1] ?? null }),
  );
  subscribe(
    ["process"],
    () => (filter.selectedIndex = processes.indexOf(choices.process ?? "") + 1),
  );
  return el("div", "tools", readout, clear, filter);
}

/** @param {ThreadLane[]} threads Busiest first. */
function busyThreads(threads) {
  const first = threads.slice(0, FIRST_THREADS);
  const times = first.map(({ states: { blocked, lost, ...active } }) =>
    sum(Object.values(active).flat()),
  );
  return first.filter((_, index) => times[index] >= times[0] / 50);
}

/** @param {Data} data */
function whyNoThreads(data) {
  if (choices.process === null) return viewNamed(data, "wall").whyEmpty;
  return `only the ${data.timeline.threads.length} busiest threads are shown, and none is in this process`;
}

/** @param {Lane} lane */
function laneRow(lane) {
  const { title, detail = "", whyMissing, isThin, isTall, items } = lane;
  const figure = el("strong");
  const canvas = whyMissing
    ? null
    : el("canvas", { role: "img", "aria-label": `${title} over time` });
  if (canvas && items) {
    Object.assign(canvas, { role: "group", tabIndex: 0, ariaLabel: `${title}. ${items.keys}` });
    canvas.addEventListener("keydown", items.press);
    figure.ariaLive = "polite";
  }
  const name = el(
    "div",
    { class: "lane-name", title: `${title} ${detail}` },
    el("span", "", title),
    figure,
    el("small", "", detail),
  );
  const plot = canvas ?? el("div", "lane-missing", prose(`No data: ${whyMissing}.`));
  return {
    lane,
    canvas,
    figure,
    element: el("div", isThin || !canvas ? "lane thin" : isTall ? "lane tall" : "lane", name, plot),
  };
}

/** @param {Lane[]} lanes */
function timelineLegend(lanes) {
  /** @type {Map<string, string>} */
  const entries = new Map();
  for (const { layers, isEstimated, marksGaps } of lanes) {
    // A lane's title already names its only layer.
    for (const { colour, name } of layers) {
      if (colour !== "busy" && colour !== "launches") entries.set(colour, name);
    }
    if (isEstimated) entries.set("striped", "Estimated");
    if (marksGaps && layers[0].values.includes(null)) entries.set("unknown", "Not known");
  }
  return legend([...entries]);
}

/**
 * @param {Grid} grid
 * @param {Lane} lane
 * @param {number} slice
 */
function sliceFigures(grid, lane, slice) {
  const figures = lane.layers.flatMap(({ name, colour, values }) => {
    const value = values[slice];
    return value === null
      ? []
      : el("div", "", swatch(colour), name, el("strong", "", lane.text(value)));
  });
  const heading = el(
    "div",
    "name",
    `${lane.title} at ${momentText(timeOf(grid, slice), grid.width)} s`,
  );
  return [
    heading,
    ...(figures.length > 0 ? figures : [el("div", "muted", "No data for this moment")]),
  ];
}

/** @param {Grid} grid */
function timeAxis({ start: origin, duration }) {
  const power = 10 ** Math.floor(Math.log10(Math.max(duration / MAX_TICKS, 1)));
  const step = power * ([1, 2, 5].find((factor) => duration / (power * factor) <= MAX_TICKS) ?? 10);
  const ticks = [];
  // The last few percent have no room for a label.
  for (let time = Math.ceil(origin / step) * step; time < origin + 0.96 * duration; time += step) {
    const text = origin + duration < 1e9 ? `${time / 1e6} ms` : `${momentText(time, step)} s`;
    const tick = el("span", "", text);
    tick.style.left = `${((time - origin) / duration) * 100}%`;
    ticks.push(tick);
  }
  return el("div", { class: "axis", "aria-hidden": "true" }, ticks);
}
