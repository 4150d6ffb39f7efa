// The findings, each with its evidence and advice.

/** @import { Data, Finding, Line } from "./data.js" */
/** @import { Sources } from "./source.js" */
import { colouredLines } from "./code.js";
import { viewNamed } from "./data.js";
import { button, el, estimateTag, inferredTag, progressBar, prose, section } from "./dom.js";
import { findInFlame } from "./flame.js";
import { counted, estimateMark, timeText } from "./format.js";

/** @type {Record<string, string | string[]>} The views that best show each kind. `time` shows the others. */
const VIEW_FOR_FINDING = {
  "gpu-starved": "gpu-idle",
  "launch-bound": "launches",
  "pageable-copy": "copies",
  "repeated-copy": "copies",
  "memory-growth": ["tensors", "gpu-memory"],
  "out-of-memory": ["tensors", "gpu-memory"],
  fragmentation: "gpu-memory",
  "gil-contention": "gil",
  hang: "wall",
  stall: "wall",
  straggler: "wall",
};

/**
 * @param {Data} data
 * @param {Sources} sources
 */
export function findingsSection(data, sources) {
  const { findings } = data.report;
  const items = findings.map((finding, index) => {
    const item = el(
      "details",
      "finding",
      findingHead(data, finding, index),
      findingBody(data, finding, sources),
    );
    item.open = index === 0;
    return item;
  });
  const none = el("p", "missing", "No findings: none of gpuprof's rules matched this recording.");
  const aside = findings.length > 1 && el("span", "muted", "Worst first. Their times can overlap");
  return section("findings", "Findings", aside, el("div", "card", items.length > 0 ? items : none));
}

/**
 * @param {Data} data
 * @param {Finding} finding
 * @param {number} index
 */
function findingHead({ report }, { kind, title, estimated, rank, host, ...finding }, index) {
  const stake = finding.seconds_at_stake;
  const whose = [rank !== null && `rank ${rank}`, host].filter(Boolean).join(" on ");
  const figure = stake !== null && [
    el("strong", "", estimateMark(estimated) + timeText(stake)),
    el("span", "muted", " at stake"),
    progressBar(Math.min(1, stake / report.verdict.working_seconds), "warning"),
  ];
  return el(
    "summary",
    "",
    el("span", "rank", String(index + 1)),
    el("h3", "", prose(title)),
    el("span", "tag plain", kind),
    whose && el("span", "tag plain", whose),
    estimated && estimateTag(),
    el("span", "stake", figure),
  );
}

/**
 * @param {Data} data
 * @param {Finding} finding
 * @param {Sources} sources
 */
function findingBody(data, { kind, line, evidence, advice }, sources) {
  const facts = evidence.map(({ text, line, stack }) => {
    const frames = el(
      "ol",
      "",
      stack.map((label) => el("li", "", label)),
    );
    const folded = el(
      "details",
      "stack",
      el("summary", "", `Stack of ${counted(stack.length, "frame")}`),
      frames,
    );
    return el(
      "li",
      "",
      prose(text),
      line && [" ", sources.placeName(line)],
      stack.length > 0 && folded,
    );
  });
  const { labels, onlyIn, files, lines } = data.frames;
  const frame = labels.findIndex((label, frame) =>
    line?.file
      ? files[frame] === line.file &&
        lines[frame] === line.line &&
        label.startsWith(`${line.function} (`)
      : label === `[op] ${line?.function}` && onlyIn[frame] !== "model",
  );
  const views = [VIEW_FOR_FINDING[kind] ?? "time", "wall"].flat();
  const view = views.find((name) => viewNamed(data, name).frames.includes(frame, 1));
  const find = view && button("Show in the flame graph", () => findInFlame(view, data, frame));
  return el(
    "div",
    "finding-body",
    el("div", "", line && excerpt(line, sources), el("ul", "evidence", facts)),
    el("div", "advice", el("h4", "", "What to try"), el("p", "", prose(advice)), find),
  );
}

/**
 * @param {Line} place
 * @param {Sources} sources
 */
function excerpt(place, sources) {
  const { inside, inferred } = place;
  const text = sources.textAt(place.file, place.line);
  const where = el(
    "div",
    "where",
    sources.placeName(place),
    inside && [el("span", "muted", "inside"), sources.placeName({ ...inside, label: "" })],
    inferred && inferredTag(),
  );
  return el("div", "excerpt", where, text !== null && el("pre", "", colouredLines([text.trim()])));
}
