import { Generation } from "./generation.js";
export type Handlers = {
    onUpdate?: (generation: Generation, events: import("./fold.js").StreamEvent[]) => void;
    onState?: (state: import("./connection.js").ConnectionState) => void;
    onError?: (error: import("./generation.js").ErrorDetail) => void;
    /**
     * Fetches a new token from your backend when one expires.
     */
    getToken?: () => Promise<string>;
};
export declare class Feed {
    #private;
    connection: import("./connection.js").Connection;
    /** @type {Generation[]} */
    generations: Generation[];
    /** @type {Set<Handlers>} */
    watchers: Set<Handlers>;
    /** @type {import("./generation.js").ErrorDetail | null} */
    error: import("./generation.js").ErrorDetail | null;
    closed: boolean;
    /** @type {Promise<void>} */
    finished: Promise<void>;
    /**
     * @param {import("./connection.js").Connection} connection
     * @param {{id?: string, conversation?: string}} subject
     * @param {string} token
     */
    constructor(connection: import("./connection.js").Connection, subject: {
        id?: string;
        conversation?: string;
    }, token: string);
    /** @param {string} token */
    useToken(token: string): void;
    opened(): void;
    /** Asked again after each reconnection, until the generation has ended. */
    cancel(): void;
    /** @param {any} message */
    received(message: any): void;
    /** @param {import("./connection.js").ConnectionState} state */
    stateChanged(state: import("./connection.js").ConnectionState): void;
    /** @param {string} reason */
    refused(reason: string): void;
    /** @param {import("./generation.js").ErrorDetail} [error] */
    close(error?: import("./generation.js").ErrorDetail): void;
}
