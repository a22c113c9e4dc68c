export declare class TidewireError extends Error {
    type: string;
    status: number | undefined;
    /** @param {import("./generation.js").ErrorDetail} detail @param {number} [status] */
    constructor({ type, message }: import("./generation.js").ErrorDetail, status?: number);
}
export declare class Api {
    #private;
    /** @param {string} url @param {import("./feed.js").Feed} feed It holds the token. */
    constructor(url: string, feed: import("./feed.js").Feed);
    /**
     * Make a call, and repeat it through an outage for as long as the feed is open.
     *
     * @param {string} path @param {object} [body] @param {number} [tries]
     * @returns {Promise<any>}
     */
    call(path: string, body?: object, tries?: number): Promise<any>;
}
