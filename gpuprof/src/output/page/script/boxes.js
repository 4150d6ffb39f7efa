// The boxes of a flame graph. They are made only when they are wide enough to be seen, since an
// inverted tree can be a hundred times the size of the plain one.

/** @import { Graph } from "./weights.js" */

/** @typedef {(node: number, weight: number) => void} AddChild */
/** @typedef {(box: Box, addChild: AddChild) => void} Expander Calls `addChild` for each of a box's children. */

export class Box {
  /** @type {Box[] | null} */
  #children = null;
  depth = 0;

  /**
   * @param {Graph} graph
   * @param {Expander} expand
   * @param {Box | null} parent
   * @param {number} frame -1 for the root.
   */
  constructor(graph, expand, parent, frame) {
    this.graph = graph;
    this.expand = expand;
    this.parent = parent;
    this.frame = frame;
    if (parent) this.depth = parent.depth + 1;
    this.weight = 0;
    this.isEstimated = false;
    /** @type {Map<number, number>} The nodes that it stands for, with their parts of its weight. */
    this.members = new Map();
  }

  get label() {
    return this.graph.data.frames.labels[this.frame] ?? "all";
  }

  get kind() {
    return this.graph.data.frames.kinds[this.frame] ?? "other";
  }

  /** @returns {Box[]} Heaviest first. */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<number, Box>} */
    const byFrame = new Map();
    this.expand(this, (node, weight) => {
      const frame = this.graph.view.frames[node];
      let child = byFrame.get(frame);
      if (!child) byFrame.set(frame, (child = new Box(this.graph, this.expand, this, frame)));
      child.weight += weight;
      child.isEstimated ||= this.graph.isEstimated[node] === 1;
      child.members.set(node, (child.members.get(node) ?? 0) + weight);
    });
    this.#children = [...byFrame.values()].sort((a, b) => b.weight - a.weight || a.frame - b.frame);
    return this.#children;
  }

  /** @returns {Box[]} From the root to itself. */
  get path() {
    return [...(this.parent?.path ?? []), this];
  }

  /**
   * The box that is nearest to where one of another tree is.
   * @param {Box} other
   */
  nearest(other) {
    /** @type {Box} */
    let box = this;
    for (const { frame } of other.path.slice(1)) {
      const child = box.children.find((child) => child.frame === frame);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

/**
 * @param {Graph} graph
 * @param {Float64Array} weights
 * @param {{isInverted: boolean, foldsLibraries: boolean, showsModel: boolean}} shape
 */
export function rootBox(graph, weights, shape) {
  const totals = weights.slice();
  for (let node = totals.length - 1; node > 0; node--) totals[graph.parents[node]] += totals[node];
  const hidden = graph.hiddenNodes(shape);
  const expand = shape.isInverted
    ? callers(graph, weights, hidden)
    : callees(graph, totals, hidden);
  const root = new Box(graph, expand, null, -1);
  root.weight = totals[0];
  root.members.set(0, totals[0]);
  return root;
}

/**
 * @param {Graph} graph
 * @param {Float64Array} totals
 * @param {Uint8Array} hidden
 * @returns {Expander}
 */
function callees({ firstChildren, nextSiblings }, totals, hidden) {
  return (box, addChild) => {
    const parents = [...box.members.keys()];
    for (const parent of parents) {
      for (let node = firstChildren[parent]; node; node = nextSiblings[node]) {
        if (totals[node] <= 0) continue;
        if (hidden[node]) parents.push(node);
        else addChild(node, totals[node]);
      }
    }
  };
}

/**
 * @param {Graph} graph
 * @param {Float64Array} weights
 * @param {Uint8Array} hidden
 * @returns {Expander}
 */
function callers({ parents }, weights, hidden) {
  return (box, addChild) => {
    /** @type {AddChild} */
    const addShown = (node, weight) => {
      while (hidden[node]) node = parents[node];
      if (node > 0 && weight > 0) addChild(node, weight);
    };
    if (box.parent) box.members.forEach((weight, node) => addShown(parents[node], weight));
    else weights.forEach((weight, node) => addShown(node, weight));
  };
}
