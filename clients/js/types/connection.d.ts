export type ConnectionState = "connecting" | "open" | "reconnecting" | "closed";
export type Listener = {
    /**
     * The socket is ready for this subject to be subscribed.
     */
    opened: () => void;
    received: (message: any) => void;
    stateChanged: (state: ConnectionState) => void;
    /**
     * The server has said not to come back.
     */
    refused: (reason: string) => void;
};
/** @param {{id?: string, conversation?: string}} subject */
export declare function keyOf({ id, conversation }: {
    id?: string;
    conversation?: string;
}): string;
export declare class Connection {
    #private;
    /** @type {ConnectionState} */
    state: ConnectionState;
    /** @param {string} url @param {typeof WebSocket} Socket */
    constructor(url: string, Socket: typeof WebSocket);
    /** @param {string} key @param {Listener} listener */
    add(key: string, listener: Listener): void;
    /** @param {{id?: string, conversation?: string}} subject */
    remove(subject: {
        id?: string;
        conversation?: string;
    }): void;
    /** @param {string} key */
    isReadyFor(key: string): boolean;
    /** @param {object} message */
    send(message: object): void;
    /** Give the socket up, and open another after a random, growing pause. */
    reconnect(): void;
}
