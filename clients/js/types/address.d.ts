/**
 * @typedef {object} Address
 * @property {string} socketUrl
 * @property {string} apiUrl
 * @property {import("./connection.js").Subject} subject
 * @property {string | null} token
 */
export type Address = {
    socketUrl: string;
    apiUrl: string;
    subject: import("./connection.js").Subject;
    token: string | null;
};
/**
 * Take a `ws_url` apart. One that doesn't name the API is taken to share its origin, as behind nginx.
 *
 * @param {string} wsUrl
 * @returns {Address}
 */
export declare function parseAddress(wsUrl: string): Address;
