// GPU memory over the whole of a run whose recording keeps only its end.

/** @import { Curve, Data } from "./data.js" */
import { clearCanvas, redrawOnChange } from "./canvas.js";
import { el, section } from "./dom.js";
import { bytesText, fileName, maxOf, timeText } from "./format.js";
import { colourOf } from "./theme.js";

/** @param {Data} data */
export function curvesSection({ report: { recordings }, drawn }) {
  const rows = drawn.flatMap((index) => {
    const { file, memory_curves, to_seconds } = recordings[index];
    const whose = recordings.length > 1 ? `${fileName(file)} · ` : "";
    return memory_curves.map((curve) => curveRow(curve, whose, to_seconds));
  });
  if (rows.length === 0) return null;
  const aside = el(
    "span",
    "muted",
    "GPU memory since the start. The rest of the page covers only the part that was kept",
  );
  return section("whole-run", "Whole run", aside, el("div", "card", rows));
}

/**
 * @param {Curve} curve
 * @param {string} whose
 * @param {number} seconds
 */
function curveRow({ gpu, peak_bytes: peaks }, whose, seconds) {
  const top = maxOf(peaks);
  const known = peaks.filter((bytes) => bytes !== null);
  const title = whose + (gpu === null ? "Traced memory" : `In use on GPU ${gpu}`);
  const length = seconds < 7200 ? timeText(seconds) : `${(seconds / 3600).toFixed(1)} h`;
  const canvas = el("canvas", { role: "img", "aria-label": title });
  redrawOnChange(canvas, () => {
    const { context, width, height } = clearCanvas(canvas);
    /** @param {number} step */
    const left = (step) => Math.round((width * step) / peaks.length);
    context.fillStyle = colourOf(gpu === null ? "memory" : "memory-held");
    peaks.forEach((bytes, step) => {
      const barHeight = (height * (bytes ?? 0)) / Math.max(top, 1);
      context.fillRect(left(step), height - barHeight, left(step + 1) - left(step), barHeight);
    });
  });
  const [first, last] = [known[0], known.at(-1)].map((bytes) => bytesText(bytes ?? 0));
  const figures = `${first} to ${last} in ${length}, at most ${bytesText(top)}`;
  return el(
    "div",
    "curve",
    el("div", "", el("h3", "", title), el("small", "muted", figures)),
    canvas,
  );
}
