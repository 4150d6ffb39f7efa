// What the reader has chosen, which the timeline and the flame graph both follow.

/** @typedef {{from: number, to: number}} Range In slices, without `to`. */

export const choices = {
  view: "time",
  /** @type {string | null} A process's label. */
  process: null,
  /** @type {Range | null} */
  range: null,
  query: "",
  isInverted: false,
  foldsLibraries: false,
  showsModel: false,
};

/** @typedef {keyof typeof choices} Choice */

/** @type {{keys: Choice[], listener: () => void}[]} */
const subscribers = [];

/**
 * Calls `listener` now, and whenever one of these choices changes.
 * @param {Choice[]} keys
 * @param {() => void} listener
 */
export function subscribe(keys, listener) {
  subscribers.push({ keys, listener });
  listener();
}

/** @param {Partial<typeof choices>} changes */
export function choose(changes) {
  const before = { ...choices };
  Object.assign(choices, changes);
  /** @param {Choice} key */
  const hasChanged = (key) => JSON.stringify(before[key]) !== JSON.stringify(choices[key]);
  for (const { keys, listener } of subscribers) {
    if (keys.some(hasChanged)) listener();
  }
}
