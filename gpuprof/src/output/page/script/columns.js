// The figures of a line, as the table of lines and the source both show them.

/** @import { Data, Figure, LineRow } from "./data.js" */
/** @import { Column } from "./table.js" */
import { isThinned, viewNamed } from "./data.js";
import { bytesText, grouped, sum, timeText } from "./format.js";

/** @type {[key: Figure, title: string, colour: string, view: string][]} With the view that is like it. */
const FIGURES = [
  ["python_seconds", "Python", "state-running", "cpu"],
  ["native_seconds", "Native", "state-running", "cpu"],
  ["system_seconds", "System", "state-running", "cpu"],
  ["cpu_seconds", "Other CPU", "state-running", "cpu"],
  ["traced_seconds", "Host", "state-traced", "wall"],
  ["blocked_seconds", "Blocked", "memory-all", "cpu"],
  ["gil_wait_seconds", "GIL wait", "state-gil", "gil"],
  ["gpu_wait_seconds", "GPU wait", "state-gpu", "launches"],
  ["gpu_seconds", "GPU time", "busy", "gpu"],
  ["launches", "Launches", "launches", "launches"],
  ["copied_bytes", "Copied", "memory-held", "copies"],
  ["gpu_memory_bytes", "GPU memory", "memory-held", "gpu-memory"],
  ["tensor_bytes", "Tensors", "memory-allocated", "tensors"],
];

/**
 * CPU time with no native frames to tell its kind. Less than 10 µs is only rounding.
 * @param {LineRow} line
 */
function otherCpu({ cpu_seconds: all, python_seconds, native_seconds, system_seconds }) {
  if (all === null) return null;
  const rest = all - sum([python_seconds, native_seconds, system_seconds]);
  return rest < 1e-5 ? 0 : rest;
}

/**
 * The columns that have something to show, and sentences on the others.
 * @param {Data} data
 */
export function lineColumns(data) {
  const { lines, gpu_time } = data.report;
  /** @type {(Column<LineRow> & {value: (row: LineRow) => number | null})[]} */
  const columns = [];
  /** @type {Map<string, string[]>} The titles that each reason leaves out. */
  const absent = new Map();
  for (const [key, title, colour, view] of FIGURES) {
    const value = key === "cpu_seconds" ? otherCpu : (/** @type {LineRow} */ line) => line[key];
    if (lines.some(value)) {
      columns.push({
        title,
        colour,
        value,
        text: key === "launches" ? grouped : key.endsWith("bytes") ? bytesText : timeText,
        isEstimated:
          key === "gpu_seconds"
            ? gpu_time !== "measured"
            : ["launches", "copied_bytes"].includes(key) && isThinned(data.report),
      });
    } else if (key !== "traced_seconds" && key !== "cpu_seconds") {
      const isKnown = lines.some((line) => line[key] === 0);
      const isUnmeasured = key === "gpu_seconds" && gpu_time === "estimated";
      // Where CPU time is known but not its kind, the cause is the one that also hides calls.
      const isUnsplit = view === "cpu" && lines.some((line) => line.cpu_seconds !== null);
      const why = viewNamed(
        data,
        isUnmeasured ? "kernels" : isUnsplit ? "launches" : view,
      ).whyEmpty;
      const reason = isKnown ? "none on any line" : `not known, as ${why}`;
      absent.set(reason, [...(absent.get(reason) ?? []), title]);
    }
  }
  const remarks = [...absent].map(([reason, titles]) => `${titles.join(", ")}: ${reason}.`);
  if (columns.some((column) => column.isEstimated && column.title === "GPU time")) {
    remarks.unshift(estimateRemark(lines));
  }
  return { columns, remarks };
}

/**
 * An estimate ranks no row, so the one that holds most of it may be far down.
 * @param {LineRow[]} lines
 */
function estimateRemark(lines) {
  const time = (/** @type {LineRow} */ line) => line.gpu_seconds ?? 0;
  const most = lines.reduce((top, line) => (time(line) > time(top) ? line : top));
  return (
    "GPU time is an estimate. It stays on a function whose lines cannot be told apart; " +
    `\`--kernel-times\` measures each line. The largest share, ≈ ${timeText(time(most))}, is on ${most.label}.`
  );
}
