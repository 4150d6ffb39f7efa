// What the timeline's lanes show.

/** @import { Data, GpuLane, ThreadLane, Values } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Plot } from "./lane-picture.js" */
/** @import { Range } from "./store.js" */
import { viewNamed } from "./data.js";
import { bytesText, estimateMark, fileName, grouped, maxOf, percentText, sum } from "./format.js";

/** @typedef {{name: string, colour: string, values: Values, isLine?: boolean, isInFront?: boolean}} Layer */

/**
 * What a lane has in place of values by slice: things that can each be chosen. Positions are in slices.
 * @typedef {object} LaneItems
 * @property {string} keys Says how to choose one without a pointer.
 * @property {(plot: Plot) => void} paint
 * @property {(position: number) => Child[]} describe
 * @property {(position: number) => Range | null} rangeAt
 * @property {(event: KeyboardEvent) => void} press
 */

/**
 * @typedef {object} Lane
 * @property {string} title
 * @property {string} [detail]
 * @property {string} [whyMissing]
 * @property {Layer[]} layers They are stacked, but for lines and those in front.
 * @property {LaneItems} [items] With these, the layers only name the colours.
 * @property {number} [top] The value that fills it. Otherwise its highest is a little below that.
 * @property {boolean} [isThin]
 * @property {boolean} [isTall]
 * @property {boolean} [isEstimated]
 * @property {boolean} [marksGaps] Whether to point out the slices of which nothing is known.
 * @property {(value: number) => string} text
 * @property {(range: Range) => string} summary
 */

/** @type {Record<string, string>} From the bottom up. Each has the colour `state-KEY`. */
const STATE_NAMES = {
  running: "Running",
  traced: "Running or blocked",
  gpu: "Waiting for the GPU",
  ranks: "Waiting for other ranks",
  gil: "Waiting for the GIL",
  cpu: "Waiting for a CPU",
  blocked: "Blocked",
  lost: "Events lost",
};

/**
 * @param {Data} data
 * @param {string | null} process
 * @returns {Lane[]}
 */
export function gpuLanes(data, process) {
  const gpus = data.timeline.gpus.map((gpu) => busyLane(data, gpu));
  if (gpus.length === 0) gpus.push(missingLane("GPU busy", viewNamed(data, "gpu").whyEmpty));
  const lanes = [...gpus, memoryLane(data, process), launchLane(data, process)];
  const why = lanes[0].whyMissing;
  return why && lanes.every((lane) => lane.whyMissing === why) ? [missingLane("GPU", why)] : lanes;
}

/**
 * @param {Data} data
 * @param {ThreadLane} thread
 * @returns {Lane}
 */
export function threadLane(data, { process, thread, states }) {
  const rows = Object.values(states);
  // A thread is always in some state, though sums blur when. Only a trace leaves time out.
  const least = "traced" in states ? 1000 : 0;
  const wholes = rows[0].map((_, slice) =>
    Math.max(sum(rows.map((row) => row[slice])), least * sliceShare(data, slice)),
  );
  const keys = Object.keys(STATE_NAMES).filter((key) => key in states);
  return {
    title: thread,
    detail: process,
    isThin: true,
    top: 1,
    layers: keys.map((key) => ({
      name: STATE_NAMES[key],
      colour: `state-${key}`,
      values: states[key].map((time, slice) => (time > 0 ? time / wholes[slice] : null)),
    })),
    text: percentText,
    summary: () => "",
  };
}

/**
 * @param {string} title
 * @param {string} whyMissing
 * @returns {Lane}
 */
export function missingLane(title, whyMissing) {
  return { title, whyMissing, layers: [], text: String, summary: () => "" };
}

/**
 * How much of a slice lies in the recording.
 * @param {Data} data
 * @param {number} slice
 */
function sliceShare({ grid }, slice) {
  return Math.min(1, Math.max(grid.duration, 1) / grid.width - slice);
}

/**
 * @param {Data} data
 * @param {GpuLane} gpu
 * @returns {Lane}
 */
function busyLane({ report, drawn }, { file, number, name, isEstimated, job, others, known }) {
  const title = `GPU ${number} busy`;
  if (maxOf(known) === 0) return missingLane(title, "its load was not recorded in this period");
  /** @param {number[]} times */
  const shares = (times) => times.map((time, slice) => (known[slice] ? time / known[slice] : null));
  const layers = [{ name: "GPU busy", colour: "busy", values: shares(job) }];
  if (maxOf(others) > 0) {
    layers.push({
      name: "Busy, not known to be for the job",
      colour: "busy-others",
      values: shares(others),
    });
  }
  const recording = report.recordings.length > 1 && fileName(report.recordings[drawn[file]].file);
  return {
    title,
    detail: recording ? `${recording} · ${name}` : name,
    layers,
    top: 1,
    isEstimated,
    marksGaps: true,
    text: (share) => estimateMark(isEstimated) + percentText(share),
    summary({ from, to }) {
      const [ours, theirs, all] = [job, others, known].map((row) => sum(row.slice(from, to)));
      return all
        ? estimateMark(isEstimated) + percentText(Math.min(1, (ours + theirs) / all))
        : "unknown";
    },
  };
}

/**
 * @param {Values[]} rows
 * @returns {Values} Null where all of them are.
 */
function addedUp(rows) {
  return (rows[0] ?? []).map((_, slice) => {
    const values = rows.map((row) => row[slice]).filter((value) => value !== null);
    return values.length > 0 ? sum(values) : null;
  });
}

/**
 * @param {Data} data
 * @param {string | null} process
 * @returns {Lane}
 */
function memoryLane(data, process) {
  const { memory, gpus } = data.timeline;
  const chosen = memory.filter((lane) => process === null || lane.process === process);
  const held = addedUp(chosen.flatMap((lane) => lane.used));
  const traced = addedUp(chosen.map((lane) => lane.traced));
  const all = addedUp(process === null ? gpus.map((gpu) => gpu.used) : []);
  const allocated = addedUp(chosen.flatMap((lane) => lane.allocated));
  const reserved = addedUp(chosen.flatMap((lane) => lane.reserved));
  // In most jobs that use PyTorch, its pool is all that is traced.
  const hasMoreTraced = maxOf(traced) > 1.05 * maxOf(reserved);
  const layers = [
    { name: "Traced memory", colour: "memory", values: hasMoreTraced ? traced : [] },
    { name: "Reserved by PyTorch", colour: "memory-reserved", values: reserved, isInFront: true },
    {
      name: "Allocated to tensors",
      colour: "memory-allocated",
      values: allocated,
      isInFront: true,
    },
    { name: "Used by all processes", colour: "memory-all", values: all, isLine: true },
    { name: "Held by the job", colour: "memory-held", values: held, isLine: true },
  ].filter((layer) => maxOf(layer.values) > 0);
  if (layers.length === 0) {
    const why = viewNamed(data, "gpu-memory").whyEmpty;
    return missingLane(
      "GPU memory",
      process && memory.length ? "none was recorded for this process" : why,
    );
  }
  const own = layers.filter((layer) => layer.values !== all);
  return {
    title: "GPU memory",
    detail: own.length > 0 ? "Peak" : "Peak, all processes",
    isTall: maxOf(reserved) > 0,
    layers,
    text: bytesText,
    summary({ from, to }) {
      const values = (own.length > 0 ? own : layers).flatMap((layer) =>
        layer.values.slice(from, to),
      );
      return values.some((value) => value !== null) ? bytesText(maxOf(values)) : "unknown";
    },
  };
}

/**
 * @param {Data} data
 * @param {string | null} process
 * @returns {Lane}
 */
function launchLane(data, process) {
  const { launches } = data.timeline;
  if (launches.length === 0) return missingLane("Launches", viewNamed(data, "launches").whyEmpty);
  const chosen = launches.filter((lane) => process === null || lane.process === process);
  if (chosen.length === 0) return missingLane("Launches", "this process launched nothing");
  const counts = addedUp(chosen.map((lane) => lane.counts));
  // A last slice of a few nanoseconds would give a rate that dwarfs the rest.
  const seconds = (slice = 0) => (Math.max(sliceShare(data, slice), 0.5) * data.grid.width) / 1e9;
  const rates = counts.map((count, slice) => (count ?? 0) / seconds(slice));
  return {
    title: "Launches",
    detail: "Kernels and graphs",
    layers: [{ name: "Launches", colour: "launches", values: rates }],
    text: (rate) => `${grouped(rate)}/s`,
    summary: ({ from, to }) => grouped(sum(counts.slice(from, to))),
  };
}
