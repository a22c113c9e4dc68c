const FIRST_MS = 500;
const LONGEST_MS = 10_000;

/**
 * How long to wait after this many earlier failures. It is random, so that viewers don't all return at once.
 *
 * @param {number} failures
 */
export function backoffMs(failures) {
  return Math.min(FIRST_MS * 2 ** failures, LONGEST_MS) * (0.25 + 0.75 * Math.random());
}

/** @param {number} failures @returns {Promise<void>} */
export function backOff(failures) {
  return new Promise((resolve) => setTimeout(resolve, backoffMs(failures)));
}
