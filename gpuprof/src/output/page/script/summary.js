// The verdict, and the figures that go with it.

/** @import { Data, Report } from "./data.js" */
/** @import { Child } from "./dom.js" */
import { viewNamed } from "./data.js";
import { el, estimateTag, progressBar, prose } from "./dom.js";
import {
  bytesText,
  counted,
  estimateMark,
  fileName,
  grouped,
  maxOf,
  sum,
  timeText,
} from "./format.js";
import { stepCard } from "./step-card.js";

/** @type {Record<string, string>} Any other verdict is a warning. */
const TONES = {
  "gpu-bound": "good",
  hung: "bad",
  "out-of-memory": "bad",
  "no-gpu": "plain",
  waiting: "plain",
  unknown: "plain",
};

/**
 * What the page is about, in a few words.
 * @param {Report} report
 */
export function subjectOf({ recordings }) {
  const first = fileName(recordings[0].file);
  return recordings.length > 1 ? `${first} and ${recordings.length - 1} more` : first;
}

/** @param {Data} data */
export function summarySection(data) {
  const { verdict, recordings } = data.report;
  const hosts = [...new Set(recordings.map((recording) => recording.host))].filter(Boolean);
  const started = recordings[0].started?.replace(/T([\d:]+).*Z$/, " $1 UTC");
  const origin = [hosts.length > 2 ? counted(hosts.length, "host") : hosts.join(", "), started];
  const words = el(
    "div",
    "verdict",
    el(
      "div",
      "eyebrow",
      el("span", `tag ${TONES[verdict.kind] ?? "warning"}`, verdict.kind),
      verdict.estimated && estimateTag(),
      el("span", "muted", origin.filter(Boolean).join(" · ")),
    ),
    el("h1", "", verdict.title),
    el("p", "", prose(verdict.text)),
  );
  return el(
    "section",
    { id: "summary", "aria-label": "Summary" },
    words,
    el("dl", "card tiles", tiles(data)),
    stepCard(data),
  );
}

/** @param {Data} data */
function tiles(data) {
  const { verdict, seconds, devices, recordings, tensors } = data.report;
  // As in the verdict, unless that is about the time in which the job did not work.
  const busy =
    verdict.kind === "waiting" ? verdict.gpu_busy_percent : verdict.working_gpu_busy_percent;
  const isOfWork = Math.round(busy ?? 0) !== Math.round(verdict.gpu_busy_percent ?? 0);
  const isEstimated = data.timeline.gpus.some((gpu) => gpu.isEstimated);
  const launches = sum(recordings.map((recording) => recording.launches));
  const isExtrapolated = recordings.some((recording) => recording.cost?.unprobed_launches);
  const peak = maxOf(devices.map((device) => device.peak_used_bytes));
  const fullest = devices.find((device) => device.peak_used_bytes === peak);
  const reserved = maxOf(tensors.map((row) => row.peak_reserved_bytes));
  const processes = sum(recordings.map((recording) => recording.processes));
  /** @type {(title: string, view: string) => Child} */
  const absent = (title, view) => {
    const why = viewNamed(data, view).whyEmpty;
    return tile(title, el("span", "faint", "No data"), el("span", { title: why }, prose(why)));
  };
  /** @type {(title: string, view: string) => Child} */
  const timeIn = (title, view) => {
    const time = sum(viewNamed(data, view).weights) / 1e6;
    const isOfAll = data.drawn.length === recordings.length;
    return isOfAll && time > 0 && tile(title, timeText(time), "of all threads");
  };
  const duration = tile("Duration", timeText(seconds), counted(processes, "process", "processes"));
  if (verdict.kind === "no-gpu") {
    return [
      duration,
      timeIn("CPU time", "cpu"),
      timeIn("GIL wait", "gil"),
      absent("GPU busy", "gpu"),
    ];
  }
  return [
    busy === null
      ? absent("GPU busy", "gpu")
      : tile(
          isOfWork ? "Busy while working" : "GPU busy",
          `${estimateMark(isEstimated)}${Math.round(busy)}%`,
          progressBar(busy / 100, "busy"),
        ),
    duration,
    launches > 0
      ? tile(
          "Launches",
          estimateMark(isExtrapolated) + grouped(launches),
          `${grouped(launches / seconds)} a second`,
        )
      : absent("Launches", "launches"),
    peak > 0
      ? tile(
          "Peak GPU memory",
          bytesText(peak),
          `${fullest?.memory_bytes ? `of ${bytesText(fullest.memory_bytes)} ` : ""}on GPU ${fullest?.number}`,
        )
      : reserved > 0
        ? tile("Peak GPU memory", bytesText(reserved), "reserved by PyTorch")
        : absent("Peak GPU memory", "gpu-memory"),
  ];
}

/**
 * @param {string} title
 * @param {Child} figure
 * @param {Child} remark
 */
function tile(title, figure, remark) {
  return el("div", "", el("dt", "", title), el("dd", "big", figure), el("dd", "remark", remark));
}
