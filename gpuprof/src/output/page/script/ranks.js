// The heat map and the table of each distributed job's ranks.

/** @import { Data, Rank } from "./data.js" */
/** @import { Column } from "./table.js" */
import { clearCanvas, redrawOnChange } from "./canvas.js";
import { el, legend, section } from "./dom.js";
import { counted, grouped, timeText } from "./format.js";
import { figureTable } from "./table.js";
import { colourOf } from "./theme.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const MAX_RANK_HEIGHT = 22;
const MAX_MAP_HEIGHT = 512;
const RANK_GUTTER = 64;
const RANK_LABEL_HEIGHT = 16;

/** @param {Data} data */
export function ranksSection({ report: { ranks } }) {
  if (ranks.length === 0) return null;
  /** @type {Rank[][]} */
  const runs = [];
  for (const rank of ranks) (runs[rank.run] ??= []).push(rank);
  const keys = legend([
    ["state-running", "Working"],
    ["state-gpu", "Waiting for other ranks or its GPU"],
  ]);
  return section("ranks", "Ranks", el("div", "keys", keys), runs.map(runCard));
}

/** @param {Rank[]} ranks */
function runCard(ranks) {
  const { job, world_size: size, slice_seconds, waiting_percents } = ranks[0];
  const part = size && size !== ranks.length ? `${grouped(ranks.length)} of ` : "";
  const title = `${part}${counted(size ?? ranks.length, "rank")}${job ? ` of job ${job}` : ""}`;
  const length = slice_seconds * waiting_percents.length;
  const axis = [0, 0.25, 0.5, 0.75, 1].map((share) => el("span", "", timeText(share * length)));
  const table = figureTable({
    title: "Rank",
    rows: ranks.toSorted((a, b) => Number(b.finding !== null) - Number(a.finding !== null)),
    columns: rankColumns(ranks),
    name: ({ rank, host, pid, gpu, finding }) => [
      finding && el("span", "tag bad", finding === "hang" ? "odd one out" : finding),
      gpu?.throttled && el("span", "tag warning", "throttled"),
      el(
        "span",
        "place",
        el("span", "function", `Rank ${rank}`),
        el(
          "span",
          "muted",
          `pid ${pid}${host ? ` on ${host}` : ""}${gpu ? `, GPU ${gpu.number}` : ""}`,
        ),
      ),
    ],
  });
  const map = el(
    "div",
    "heat",
    el("h3", "", title),
    heatMap(ranks),
    el("div", "heat-axis faint", axis),
  );
  return el("div", "card", map, table);
}

/** @param {Rank[]} ranks */
function rankColumns(ranks) {
  /** @type {Column<Rank>[]} */
  const columns = [
    {
      title: "Own time",
      colour: "state-running",
      value: (rank) => rank.own_seconds,
      text: timeText,
    },
    {
      title: "Rank wait",
      colour: "state-ranks",
      value: (rank) => rank.rank_wait_seconds,
      text: timeText,
    },
    {
      title: "GPU wait",
      colour: "state-gpu",
      value: (rank) => rank.gpu_wait_seconds,
      text: timeText,
    },
    {
      title: "Collectives",
      colour: "busy",
      value: (rank) => rank.collective_seconds,
      text: timeText,
    },
    {
      title: "GPU busy",
      value: (rank) => rank.gpu?.busy_percent ?? null,
      text: (percent) => `${Math.round(percent)}%`,
      isEstimated: ranks.some((rank) => rank.gpu?.estimated),
    },
    { title: "Launches", value: (rank) => rank.launches, text: grouped },
    {
      title: "Last launch",
      value: (rank) => rank.seconds_since_launch,
      text: (seconds) => `${timeText(seconds)} ago`,
    },
  ];
  return columns.filter((column) => ranks.some(column.value));
}

/** @param {Rank[]} ranks */
function heatMap(ranks) {
  const canvas = el("canvas", { role: "img", "aria-label": "When each rank waited" });
  const rowHeight = Math.max(
    1,
    Math.min(MAX_RANK_HEIGHT, Math.floor(MAX_MAP_HEIGHT / ranks.length)),
  );
  const slices = ranks[0].waiting_percents.length;
  canvas.style.height = `${rowHeight * ranks.length}px`;
  redrawOnChange(canvas, () => drawHeat(canvas, ranks, rowHeight));
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("pointermove", (event) => {
    const slice = Math.floor(
      ((event.offsetX - RANK_GUTTER) / (canvas.clientWidth - RANK_GUTTER)) * slices,
    );
    const rank = ranks[Math.floor(event.offsetY / rowHeight)];
    const percent = rank?.waiting_percents[slice];
    if (percent === undefined) return hideTooltip();
    const what = percent === null ? "Not recorded" : `Waited ${percent}% of the time`;
    showTooltip(
      event,
      el("strong", "", `Rank ${rank.rank}${rank.host ? ` on ${rank.host}` : ""}`),
      el("div", "", `${what} from ${timeText(slice * rank.slice_seconds)}`),
    );
  });
  return canvas;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Rank[]} ranks
 * @param {number} rowHeight The height of a row.
 */
function drawHeat(canvas, ranks, rowHeight) {
  const { context, width, height } = clearCanvas(canvas);
  const [working, waiting] = ["state-running", "state-gpu"].map(colourOf);
  const slices = ranks[0].waiting_percents.length;
  /** @param {number} slice */
  const left = (slice) => Math.round(RANK_GUTTER + ((width - RANK_GUTTER) * slice) / slices);
  const filled = rowHeight > 8 ? rowHeight - 2 : rowHeight;
  ranks.forEach(({ waiting_percents }, row) =>
    waiting_percents.forEach((percent, slice) => {
      if (percent === null) return;
      context.globalAlpha = 0.12 + (0.88 * Math.abs(percent - 50)) / 50;
      context.fillStyle = percent < 50 ? working : waiting;
      context.fillRect(left(slice), row * rowHeight, left(slice + 1) - left(slice), filled);
    }),
  );

  context.globalAlpha = 1;
  context.font = "12px Inter, sans-serif";
  context.textBaseline = "middle";
  context.textAlign = "right";
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(RANK_LABEL_HEIGHT / rowHeight)));
  const rows = [...ranks.keys()];
  /** @type {number[]} */
  const taken = [];
  for (const row of [
    ...rows.filter((row) => ranks[row].finding),
    ...rows.filter((row) => row % every === 0),
  ]) {
    const y = Math.max(7, Math.min(height - 7, row * rowHeight + filled / 2));
    if (taken.some((other) => Math.abs(other - y) < RANK_LABEL_HEIGHT - 3)) continue;
    taken.push(y);
    context.fillStyle = colourOf(ranks[row].finding ? "bad" : "muted");
    context.fillText(`${ranks[row].finding ? "▶ " : ""}${ranks[row].rank}`, RANK_GUTTER - 10, y);
  }
}
