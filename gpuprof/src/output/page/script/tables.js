// The sections of lines, kernels, devices and notes.

/** @import { Data, Device, Kernel, LineRow, GpuProcess } from "./data.js" */
/** @import { Sources } from "./source.js" */
/** @import { Column } from "./table.js" */
import { colouredLines } from "./code.js";
import { lineColumns } from "./columns.js";
import { isThinned, viewNamed } from "./data.js";
import { el, estimateTag, inferredTag, missing, progressBar, prose, section } from "./dom.js";
import { bytesText, counted, estimateMark, grouped, sum, timeText } from "./format.js";
import { figureTable } from "./table.js";

/** @param {string} placeholder */
function filterField(placeholder) {
  return el("input", { type: "search", placeholder, "aria-label": placeholder });
}

/** @param {string[]} remarks */
function footnotes(remarks) {
  return (
    remarks.length > 0 &&
    el(
      "div",
      "footnotes",
      remarks.map((text) => el("p", "", prose(text))),
    )
  );
}

/**
 * @param {number | undefined} count
 * @param {string} noun
 */
function leftOutRemark(count, noun) {
  return count
    ? [`Left out: the ${counted(count, `lightest ${noun}`)}. All are in \`gpuprof report --json\`.`]
    : [];
}

/**
 * @param {Data} data
 * @param {Sources} sources
 */
export function linesSection(data, sources) {
  const rows = data.report.lines;
  if (rows.length === 0) {
    const absence = missing("No lines", "no stack in this recording has a Python frame");
    return section("lines", "Lines", null, el("div", "card", absence));
  }
  const { columns, remarks } = lineColumns(data);
  const field = filterField("Filter lines");
  const table = figureTable({
    title: "Line",
    rows,
    columns,
    parts: (row) => row.inner,
    filter: { field, text: (row) => `${row.label} ${row.file ?? ""}` },
    name(row) {
      const text = sources.textAt(row.file, row.line);
      return [
        sources.placeName(row),
        row.inferred && inferredTag(),
        isStartUp(row) && el("span", { class: "tag" }, "start-up or exit"),
        row.role !== null && el("span", { class: "tag" }, row.role),
        text !== null && el("div", "snippet", colouredLines([text.trim()])),
      ];
    },
  });
  const notes = footnotes([...leftOutRemark(data.rowsLeftOut.lines, "line"), ...remarks]);
  const tools = el(
    "div",
    "tools",
    el("span", "muted", "Whole recording, with the libraries that each line calls"),
    field,
  );
  return section("lines", "Lines", tools, el("div", "card", table, notes));
}

/** @param {Data} data */
export function kernelsSection(data) {
  const rows = data.report.kernels;
  if (rows.length === 0) {
    const absence = missing("No kernels", viewNamed(data, "launches").whyEmpty);
    return section("kernels", "Kernels", null, el("div", "card", absence));
  }
  /** @type {Column<Kernel>[]} */
  const columns = [
    {
      title: "Launches",
      colour: "launches",
      value: (row) => row.launches,
      text: grouped,
      isEstimated: isThinned(data.report),
    },
  ];
  const remarks = leftOutRemark(data.rowsLeftOut.kernels, "kernel");
  if (rows.some((kernel) => kernel.seconds !== null)) {
    /** @param {Kernel} kernel */
    const mean = ({ seconds, launches }) =>
      seconds !== null && launches ? seconds / launches : null;
    columns.unshift({
      title: "GPU time",
      colour: "busy",
      value: (row) => row.seconds,
      text: timeText,
    });
    columns.push({ title: "Mean", value: mean, text: timeText });
  } else {
    remarks.push(`GPU time: not known, as ${viewNamed(data, "kernels").whyEmpty}.`);
  }
  const field = filterField("Filter kernels");
  const table = figureTable({
    title: "Kernel",
    rows,
    columns,
    filter: { field, text: (kernel) => `${kernel.name} ${kernel.full_name ?? ""}` },
    name: ({ name, full_name, collective }) => [
      collective && el("span", "tag plain", "collective"),
      el("code", { title: full_name ?? name }, name),
    ],
  });
  return section("kernels", "Kernels", field, el("div", "card", table, footnotes(remarks)));
}

/** @param {Data} data */
export function devicesSection(data) {
  const cards = data.report.devices.map(deviceCard);
  const absence = el("div", "card", missing("No GPU data", viewNamed(data, "gpu").whyEmpty));
  const more = data.rowsLeftOut.devices;
  const aside = more ? el("span", "muted", prose(`\`--json\` has ${grouped(more)} more`)) : null;
  return section("devices", "Devices", aside, cards.length > 0 ? cards : absence);
}

/** @param {Device} device */
function deviceCard({ number, name, host, uuid, basis, processes, ...device }) {
  const { busy_percent: busy, peak_used_bytes: used, memory_bytes: size } = device;
  const isEstimated = basis === "estimated";
  /** @type {(title: string, text: string | null, share: number | null, colour: string) => Node} */
  const gauge = (title, text, share, colour) =>
    el(
      "div",
      "gauge",
      el("span", "muted", title),
      el("strong", "", text ?? "unknown"),
      share !== null && progressBar(share, colour),
    );
  const memory = used === null ? null : bytesText(used) + (size ? ` of ${bytesText(size)}` : "");
  const head = el(
    "div",
    "device",
    el(
      "div",
      "",
      el("h3", "", `GPU ${number}: ${name}`),
      el("small", "muted", [host, uuid].filter(Boolean).join(" · ")),
    ),
    isEstimated ? estimateTag() : basis && el("span", "tag good", basis),
    gauge(
      "Busy",
      busy === null ? null : `${estimateMark(isEstimated)}${Math.round(busy)}%`,
      busy && busy / 100,
      "busy",
    ),
    gauge("Peak memory", memory, used && size && used / size, "memory-held"),
  );
  /** @type {Column<GpuProcess>[]} */
  const columns = [
    { title: "Launches", value: (row) => row.launches, text: grouped },
    { title: "GPU time", value: (row) => row.gpu_seconds, text: timeText, isEstimated },
    { title: "Peak memory", value: (row) => row.peak_bytes, text: bytesText },
  ];
  /** @param {GpuProcess} process */
  const processName = ({ pid, rank, command, cuda_index, likely_stray }) => [
    likely_stray && el("span", "tag warning", "likely stray"),
    el(
      "span",
      "place",
      el("span", { class: "function", title: command }, command),
      rank !== null && el("span", "muted", `rank ${rank}`),
      el("span", "muted", `pid ${pid}${cuda_index === null ? "" : `, as cuda:${cuda_index}`}`),
    ),
  ];
  const table =
    processes.length > 0 &&
    figureTable({ title: "Process", rows: processes, columns, name: processName });
  return el("div", "card", head, table);
}

/** @param {Data} data */
export function notesSection({ report: { notes, measure_command }, rowsLeftOut }) {
  const items = notes.map((note) =>
    el("li", "", prose(note.replace(/^Note: (.)/, (_, first) => first.toUpperCase()))),
  );
  if (rowsLeftOut.notes) {
    items.push(el("li", "", prose(`\`--json\` has ${grouped(rowsLeftOut.notes)} more.`)));
  }
  if (measure_command) {
    items.push(
      el("li", "", "To measure GPU time by kernel and line:", el("pre", "", measure_command)),
    );
  }
  const body =
    items.length > 0 ? el("ul", "notes", items) : el("p", "missing", "Nothing was lost.");
  return section("notes", "Notes", null, el("div", "card", body));
}

/** @param {LineRow} row */
function isStartUp(row) {
  const { cpu_seconds, blocked_seconds, gil_wait_seconds, gpu_wait_seconds } = row;
  const all = sum([cpu_seconds, blocked_seconds, gil_wait_seconds, gpu_wait_seconds]);
  return (row.start_up_seconds ?? 0) > all / 2;
}
