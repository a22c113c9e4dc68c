/**
 * How long to wait after this many earlier failures. It is random, so that viewers don't all return at once.
 *
 * @param {number} failures
 */
export declare function backoffMs(failures: number): number;
/** @param {number} failures @returns {Promise<void>} */
export declare function backOff(failures: number): Promise<void>;
