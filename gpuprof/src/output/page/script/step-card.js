// How long a step takes, and in which phases.

/** @import { Data, StepRow } from "./data.js" */
import { el, swatch } from "./dom.js";
import { counted, percentText, sum, timeText } from "./format.js";

/** In their order in a step. Each has the colour `phase-NAME`. */
const PHASES = ["data", "forward", "backward", "optimizer", "communication", "other"];

/**
 * Of several processes, it describes the one with the longest steps.
 * @param {Data} data
 */
export function stepCard({ report, timeline }) {
  const rows = report.steps.toSorted((one, other) => other.median_seconds - one.median_seconds);
  if (rows.length === 0) return null;
  const [row] = rows;
  const origin = `${counted(row.count, "step")}, found by ${timeline.stepMarks[row.found_by]}`;
  /** @type {(title: string, seconds: number) => HTMLElement} */
  const figure = (title, seconds) =>
    el("div", "", el("dt", "", title), el("dd", "big", timeText(seconds)));
  const wait = row.gpu_wait_seconds > 0 && `${timeText(row.gpu_wait_seconds)} waiting for the GPU`;
  return el(
    "div",
    { id: "steps", class: "card" },
    el("dl", "tiles", figure("Median step", row.median_seconds), figure("p99", row.p99_seconds)),
    el(
      "div",
      "phases",
      el(
        "div",
        "phases-head",
        el("span", "", "The mean step on the host", wait && `, with ${wait}`),
        el("span", "", origin, rows.length > 1 && `. ${amongProcesses(rows)}`),
      ),
      phaseBar(row),
    ),
  );
}

/** @param {StepRow[]} rows Slowest first. */
function amongProcesses(rows) {
  const [{ rank, pid }] = rows;
  const whose = rank === null ? `Pid ${pid}` : `Rank ${rank}`;
  const fastest = timeText(rows[rows.length - 1].median_seconds);
  return `${whose} is the slowest of ${rows.length}; the fastest takes ${fastest}`;
}

/** @param {StepRow} row */
function phaseBar(row) {
  const phases = PHASES.filter((name) => row.phases[name] > 0);
  const whole = sum(Object.values(row.phases));
  const parts = phases.map((name) => {
    const seconds = row.phases[name];
    const part = swatch(`phase-${name}`);
    part.style.flexGrow = String((100 * seconds) / whole);
    part.title = `${name}: ${percentText(seconds / whole)}`;
    return part;
  });
  const keys = phases.map((name) =>
    el("span", "key", swatch(`phase-${name}`), name, el("strong", "", timeText(row.phases[name]))),
  );
  return [
    el("div", { class: "phase-bar", "aria-hidden": "true" }, parts),
    el("div", "legend", keys),
  ];
}
