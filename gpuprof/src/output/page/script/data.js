// The data that gpuprof packs into the page, and how to unpack it.

/**
 * @typedef {object} Data
 * @property {string} version
 * @property {Units} units
 * @property {Report} report What `report --json` gives, with its long tables cut short.
 * @property {{lines?: number, kernels?: number, devices?: number, notes?: number}} rowsLeftOut
 * @property {number[]} drawn The recordings that the timeline and the views are of.
 * @property {boolean} showsModel Whether the flame graph starts in a model's terms.
 * @property {Grid} grid
 * @property {Timeline} timeline
 * @property {Frames} frames
 * @property {View[]} views
 * @property {SourceFile[] | null} sources Null under --no-source.
 */

/**
 * The tables of units.rs, which describes the fields.
 * @typedef {{time: UnitRow[], bytes: UnitRow[]}} Units
 * @typedef {{from: number, name: string, size: number, decimals: number, pads: boolean, roundsUp: boolean}} UnitRow
 */

/**
 * Time is cut into `count` slices of `width`, of which the last may be cut short. In nanoseconds.
 * `start` is the first slice's time as `--from` counts it.
 * @typedef {{width: number, count: number, duration: number, start: number}} Grid
 */

/**
 * A column for each fact about a frame. A file is null where there is none, or more than one.
 * @typedef {object} Frames
 * @property {string[]} labels
 * @property {string[]} kinds
 * @property {("python" | "model" | null)[]} onlyIn The form of stacks that shows it, or null for both.
 * @property {(string | null)[]} files
 * @property {number[]} lines
 */

/**
 * A tree in columns. The root is node 0, and a parent comes before its children.
 * @typedef {object} View
 * @property {string} name
 * @property {string} help
 * @property {Unit} unit
 * @property {boolean} isLevel Whether amounts are changes of a level, and weights are at its peak.
 * @property {string} whyEmpty
 * @property {{frames: number, weight: number} | null} lumped What was too light to keep apart.
 * @property {number[]} parentGaps How far back each node's parent is.
 * @property {number[]} frames
 * @property {number[]} weights Of the stacks that end at each node.
 * @property {number} span How many slices make a step.
 * @property {number[]} cellCounts How many of the next two columns' rows each node has.
 * @property {number[]} stepGaps Steps since the node's cell before, or since the start.
 * @property {number[]} amounts
 */

/** @typedef {"microseconds" | "calls" | "bytes"} Unit */
/** @typedef {(number | null)[]} Values One for each slice, or null where none is known. */

/**
 * Times are in thousandths of a slice.
 * @typedef {object} Timeline
 * @property {StepLane[]} steps
 * @property {Record<string, string>} stepMarks The words for each `found_by`.
 * @property {GpuLane[]} gpus
 * @property {MemoryLane[]} memory
 * @property {{process: string, counts: number[]}[]} launches
 * @property {ThreadLane[]} threads Busiest first.
 * @property {number} threadsLeftOut
 */

/**
 * @typedef {object} GpuLane
 * @property {number} file An index into `drawn`.
 * @property {string} number
 * @property {string} name
 * @property {boolean} isEstimated
 * @property {number[]} job
 * @property {number[]} others
 * @property {number[]} known
 * @property {Values} used
 */

/**
 * The lists have a row for each GPU.
 * @typedef {object} MemoryLane
 * @property {string} process
 * @property {number} end
 * @property {Values} traced
 * @property {Values[]} used By NVML.
 * @property {Values[]} allocated
 * @property {Values[]} reserved
 */

/**
 * Times are nanoseconds, from the start of the grid.
 * @typedef {{number: number, start: number, length: number}} Step
 * @typedef {object} StepLane
 * @property {string} process
 * @property {number} median
 * @property {number | null} leastSlow The length from which a step is slow.
 * @property {boolean} isThinned Whether some are not listed, being shorter than one beside them.
 * @property {Step[]} listed
 */

/** @typedef {{process: string, thread: string, states: Record<string, number[]>}} ThreadLane */
/** @typedef {{file: string, runs: {first: number, lines: string[]}[]}} SourceFile */

/**
 * @typedef {object} Report
 * @property {number} seconds
 * @property {Recording[]} recordings
 * @property {Verdict} verdict
 * @property {StepRow[]} steps
 * @property {Finding[]} findings
 * @property {Rank[]} ranks
 * @property {"measured" | "estimated" | null} gpu_time
 * @property {LineRow[]} lines
 * @property {Kernel[]} kernels
 * @property {Device[]} devices
 * @property {{peak_reserved_bytes: number}[]} tensors
 * @property {string[]} notes
 * @property {string | null} measure_command
 */

/**
 * @typedef {object} Recording
 * @property {string} file
 * @property {string | null} host
 * @property {string} kind
 * @property {string | null} started
 * @property {number} to_seconds
 * @property {number} processes
 * @property {number | null} launches
 * @property {Cost | null} cost
 * @property {Curve[]} memory_curves
 */

/** @typedef {{gpu: string | null, step_seconds: number, peak_bytes: Values}} Curve */

/**
 * @typedef {object} Rank
 * @property {number} run
 * @property {string | null} job
 * @property {number} rank
 * @property {number | null} world_size
 * @property {string | null} host
 * @property {number} pid
 * @property {string | null} finding
 * @property {number} own_seconds
 * @property {number} rank_wait_seconds
 * @property {number | null} gpu_wait_seconds
 * @property {number | null} collective_seconds
 * @property {number | null} launches
 * @property {number | null} seconds_since_launch
 * @property {{number: string, busy_percent: number | null, estimated: boolean, throttled: boolean | null} | null} gpu
 * @property {number} slice_seconds
 * @property {Values} waiting_percents
 */

/**
 * @typedef {object} Verdict
 * @property {string} kind
 * @property {string} title
 * @property {string} text
 * @property {boolean} estimated
 * @property {number | null} gpu_busy_percent
 * @property {number} working_seconds
 * @property {number | null} working_gpu_busy_percent
 */

/**
 * @typedef {object} StepRow
 * @property {number} pid
 * @property {number | null} rank
 * @property {number} count
 * @property {number} median_seconds
 * @property {number} p99_seconds
 * @property {string} found_by
 * @property {Record<string, number>} phases The mean seconds in each.
 * @property {number} gpu_wait_seconds
 */

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} title
 * @property {number | null} seconds_at_stake
 * @property {boolean} estimated
 * @property {number | null} rank
 * @property {string | null} host
 * @property {Line | null} line
 * @property {{text: string, line: Line | null, stack: string[]}[]} evidence
 * @property {string} advice
 */

/** @typedef {{function: string | null, file: string | null, line: number | null, label: string}} Place */
/** @typedef {Place & {inferred?: boolean, inside?: Omit<Place, "label"> | null}} Line */

/**
 * @typedef {`${"cpu" | "python" | "native" | "system" | "traced" | "blocked" | "gil_wait" | "gpu_wait" | "gpu"}_seconds`
 *   | "launches" | "copied_bytes" | "gpu_memory_bytes" | "tensor_bytes"} Figure
 * @typedef {Line & Record<Figure, number | null> & {role: string | null, start_up_seconds: number | null, inner: LineRow[]}} LineRow
 */

/**
 * @typedef {object} Kernel
 * @property {string} name
 * @property {string | null} full_name
 * @property {boolean} collective
 * @property {number | null} launches
 * @property {number | null} seconds
 */

/**
 * @typedef {object} Device
 * @property {string | number} number
 * @property {string} name
 * @property {string | null} host
 * @property {string | null} uuid
 * @property {string | null} basis
 * @property {number | null} busy_percent
 * @property {number | null} memory_bytes
 * @property {number | null} peak_used_bytes
 * @property {GpuProcess[]} processes
 */

/**
 * @typedef {object} GpuProcess
 * @property {number} pid
 * @property {number | null} rank
 * @property {string} command
 * @property {number | null} cuda_index
 * @property {number | null} launches
 * @property {number | null} gpu_seconds
 * @property {number | null} peak_bytes
 * @property {boolean} likely_stray
 */

/**
 * @param {string} base64 Gzipped JSON.
 * @returns {Promise<Data>}
 */
export function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const packed = /** @type {ReadableStream} */ (new Response(bytes).body);
  return new Response(packed.pipeThrough(new DecompressionStream("gzip"))).json();
}

/**
 * @param {Data} data
 * @param {string} name
 */
export function viewNamed(data, name) {
  return /** @type {View} */ (data.views.find((view) => view.name === name));
}

/**
 * @param {Frames} frames
 * @param {number} frame
 * @param {boolean} showsModel
 */
export function isShown({ onlyIn }, frame, showsModel) {
  return onlyIn[frame] !== (showsModel ? "python" : "model");
}

/**
 * Of those that are drawn. A process that runs several programs in turn has a frame for each.
 * @param {Frames} frames
 */
export function processCount({ labels, kinds }) {
  const processes = labels.filter((_, frame) => kinds[frame] === "process");
  return new Set(processes.map((label) => label.match(/(, on \S+)? \(pid \d+\)$/)?.[0] ?? label))
    .size;
}

/** @typedef {{skipped_calls: number, unprobed_launches: number}} Cost */

/**
 * Whether counts of calls by line and kernel are estimates.
 * @param {Report} report
 */
export function isThinned({ recordings }) {
  return recordings.some(({ cost }) => cost && cost.skipped_calls + cost.unprobed_launches > 0);
}
