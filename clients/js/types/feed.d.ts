export type Generation = import("./generation.js").Generation;
export type ErrorDetail = import("./generation.js").ErrorDetail;
export type ConnectionState = import("./connection.js").ConnectionState;
export type Watcher = {
    updated: (generation: Generation, events: import("./fold.js").StreamEvent[]) => void;
    /**
     * The conversation may have gained or lost a generation.
     */
    changed: () => void;
    stateChanged: (state: ConnectionState) => void;
    cancelRefused: (error: ErrorDetail) => void;
    ended: (error?: ErrorDetail) => void;
    getToken?: () => Promise<string>;
};
export declare class Feed {
    #private;
    token: string | null;
    /** @type {Map<string, Generation>} */
    generations: Map<string, Generation>;
    /** It is "closed" only once the feed is over. @type {ConnectionState} */
    state: ConnectionState;
    /** @param {import("./address.js").Address} address @param {typeof WebSocket} Socket @param {() => void} [onClose] */
    constructor(address: import("./address.js").Address, Socket: typeof WebSocket, onClose?: () => void);
    /** @param {Watcher} watcher */
    join(watcher: Watcher): void;
    /** A feed with no watchers stays open until its cancels have been sent. @param {Watcher} watcher */
    leave(watcher: Watcher): void;
    reconnect(): void;
    /** Stop one generation, or with no id, whatever is live. @param {string} [id] */
    cancel(id?: string): void;
    /** Get a new token from a watcher, however long that takes. If none can give one, end with `error`. @param {ErrorDetail} [error] */
    renewToken(error?: ErrorDetail): Promise<void>;
    opened(): void;
    /** @param {any} message */
    received(message: any): void;
    /** @param {ConnectionState} state */
    stateChanged(state: ConnectionState): void;
    /** @param {string} reason */
    refused(reason: string): void;
}
