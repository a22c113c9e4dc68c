export type Snapshot = {
    generations: import("./generation.js").Generation[];
    state: import("./connection.js").ConnectionState;
    error: import("./generation.js").ErrorDetail | null;
};
/**
 * Watch a generation or a conversation, and render again at each frame.
 *
 * @param {string | null | undefined} wsUrl
 * @param {{getToken?: () => Promise<string>}} [options]
 */
export declare function useTidewire(wsUrl: string | null | undefined, { getToken }?: {
    getToken?: () => Promise<string>;
}): {
    generation: import("./generation.js").Generation | undefined;
    generations: import("./generation.js").Generation[];
    text: string;
    state: import("./connection.js").ConnectionState;
    error: import("./generation.js").ErrorDetail | null;
    cancel: () => void | undefined;
};
