// A view's tree, and its weights for the chosen process and range.

/** @import { Data, Frames, View } from "./data.js" */
/** @import { Range } from "./store.js" */
import { isShown } from "./data.js";

export class Graph {
  /**
   * @param {Data} data
   * @param {View} view
   */
  constructor(data, view) {
    const count = view.frames.length;
    this.data = data;
    this.view = view;
    this.parents = Int32Array.from(view.parentGaps, (gap, node) => node - gap);
    /** Zero for none, as the root is nobody's child. */
    this.firstChildren = new Int32Array(count);
    this.nextSiblings = new Int32Array(count);
    /** The frame of each node's process, or -1. */
    this.owners = new Int32Array(count).fill(-1);
    this.isEstimated = new Uint8Array(count);

    for (let node = 1; node < count; node++) {
      const parent = this.parents[node];
      const kind = data.frames.kinds[view.frames[node]];
      this.nextSiblings[node] = this.firstChildren[parent];
      this.firstChildren[parent] = node;
      this.owners[node] = kind === "process" ? view.frames[node] : this.owners[parent];
      this.isEstimated[node] = kind === "estimate" ? 1 : this.isEstimated[parent];
    }
  }

  /**
   * The nodes whose callees stand in their place. Folding hides a library's frame that a library called.
   * @param {{foldsLibraries: boolean, showsModel: boolean}} shape
   */
  hiddenNodes({ foldsLibraries, showsModel }) {
    const { view, data, parents } = this;
    const hidden = new Uint8Array(parents.length);
    const isInLibrary = new Uint8Array(parents.length);
    for (let node = 1; node < parents.length; node++) {
      const frame = view.frames[node];
      const kind = isShown(data.frames, frame, showsModel) ? data.frames.kinds[frame] : null;
      const outer = isInLibrary[parents[node]];
      hidden[node] = kind === null ? 1 : foldsLibraries && kind === "library" ? outer : 0;
      isInLibrary[node] = kind === "library" ? 1 : kind === "own" ? 0 : outer;
    }
    return hidden;
  }

  /**
   * The weight of the stacks that end at each node.
   * @param {string | null} process
   * @param {Range | null} range
   */
  weigh(process, range) {
    const { view, data, owners } = this;
    let weights = Float64Array.from(view.weights);
    if (range) weights = view.isLevel ? this.#fullestIn(range) : this.#accruedIn(range);
    if (process === null) return weights;
    return weights.map((weight, node) =>
      data.frames.labels[owners[node]] === process ? weight : 0,
    );
  }

  /**
   * The weight of the stacks that have any of the wanted frames.
   * @param {Float64Array} weights
   * @param {boolean[]} isWanted By frame.
   */
  weightWith(weights, isWanted) {
    const hasOne = new Uint8Array(weights.length);
    let total = 0;
    for (let node = 1; node < weights.length; node++) {
      hasOne[node] = isWanted[this.view.frames[node]] ? 1 : hasOne[this.parents[node]];
      total += hasOne[node] * weights[node];
    }
    return total;
  }

  /** @param {(node: number, step: number, amount: number) => void} visit */
  #eachCell(visit) {
    const { cellCounts, stepGaps, amounts } = this.view;
    for (let node = 0, cell = 0; node < cellCounts.length; node++) {
      for (let step = 0, end = cell + cellCounts[node]; cell < end; cell++) {
        step += stepGaps[cell];
        visit(node, step, amounts[cell]);
      }
    }
  }

  /** @param {Range} range */
  #accruedIn({ from, to }) {
    const { span } = this.view;
    const weights = new Float64Array(this.parents.length);
    this.#eachCell((node, step, amount) => {
      const start = step * span;
      const end = Math.min(start + span, this.data.grid.count);
      const inside = Math.min(end, to) - Math.max(start, from);
      if (inside > 0) weights[node] += (amount * inside) / (end - start);
    });
    return weights;
  }

  /**
   * What each process held at that edge of a step, in the range, where it held most.
   * @param {Range} range
   */
  #fullestIn({ from, to }) {
    const { view, data, owners } = this;
    /** @type {Map<number, Float64Array>} */
    const changes = new Map();
    this.#eachCell((node, step, amount) => {
      const own = changes.get(owners[node]) ?? new Float64Array(data.grid.count);
      own[step] += amount;
      changes.set(owners[node], own);
    });

    /** @type {Map<number, number>} */
    const fullestSteps = new Map();
    const hasLived = new Set(
      data.timeline.memory.filter((lane) => lane.end > from).map((lane) => lane.process),
    );
    for (const [owner, own] of changes) {
      if (!hasLived.has(data.frames.labels[owner])) continue;
      for (let step = 0, level = 0, most = 0; step * view.span < to; step++) {
        level += own[step];
        if ((step + 1) * view.span >= from && level > most) {
          most = level;
          fullestSteps.set(owner, step);
        }
      }
    }
    const weights = new Float64Array(owners.length);
    this.#eachCell((node, step, amount) => {
      if (step <= (fullestSteps.get(owners[node]) ?? -1)) weights[node] += amount;
    });
    return weights;
  }
}

/**
 * Whether each frame matches a search: text in any case, or a /regular expression/.
 * @param {Frames} frames
 * @param {string} query
 */
export function matchFrames({ labels }, query) {
  if (/^\/.+\/$/.test(query)) {
    try {
      const pattern = new RegExp(query.slice(1, -1), "i");
      return labels.map((label) => pattern.test(label));
    } catch {
      // Then it is plain text.
    }
  }
  const wanted = query.toLowerCase();
  return labels.map((label) => label.toLowerCase().includes(wanted));
}
