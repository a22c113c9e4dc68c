export type Subject = {
    id?: string;
    conversation?: string;
};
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
/** @param {Subject} subject */
export declare function keyOf({ id, conversation }: Subject): string;
/**
 * A socket has one subscription to a subject, with one token. So a second token for it gets a second socket.
 *
 * @param {string} url @param {string} key @param {typeof WebSocket} Socket
 */
export declare function connectionFor(url: string, key: string, Socket: typeof WebSocket): Connection;
export declare class Connection {
    #private;
    /** @type {ConnectionState} */
    state: ConnectionState;
    /** @param {string} url @param {typeof WebSocket} Socket */
    constructor(url: string, Socket: typeof WebSocket);
    /** @param {string} key */
    has(key: string): boolean;
    /** @param {string} key @param {Listener} listener */
    add(key: string, listener: Listener): void;
    /** @param {Subject} subject */
    remove(subject: Subject): void;
    /** @param {string} key */
    isReadyFor(key: string): boolean;
    /** @param {object} message */
    send(message: object): void;
    /** Give the socket up, and open another after a random, growing pause. */
    reconnect(): void;
}
