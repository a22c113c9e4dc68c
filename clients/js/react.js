import { useCallback, useEffect, useRef, useState } from "react";
import { watch } from "./index.js";

/**
 * @typedef {object} Snapshot
 * @property {import("./generation.js").Generation[]} generations
 * @property {import("./connection.js").ConnectionState} state
 * @property {import("./generation.js").ErrorDetail | null} error
 */

/** @type {Snapshot} */
const NOTHING = { generations: [], state: "closed", error: null };

/**
 * Watch a generation or a conversation, and render again at each frame.
 *
 * @param {string | null | undefined} wsUrl
 * @param {{getToken?: () => Promise<string>}} [options]
 */
export function useTidewire(wsUrl, { getToken } = {}) {
  const [seen, setSeen] = useState({ ...NOTHING, wsUrl });
  const subscription = useRef(/** @type {import("./index.js").Subscription | null} */ (null));
  const latestGetToken = useRef(getToken);
  useEffect(() => void (latestGetToken.current = getToken));

  useEffect(() => {
    if (!wsUrl) return;
    /** @param {Partial<Snapshot>} change */
    const update = (change) => setSeen((before) => ({ ...before, ...change }));
    const own = watch(wsUrl, {
      onUpdate: () => update({ generations: own.generations }),
      onState: (state) => update({ state }),
      onError: (error) => update({ error }),
      getToken: latestGetToken.current && (async () => (await latestGetToken.current?.()) ?? ""),
    });
    subscription.current = own;
    setSeen({ generations: own.generations, state: own.state, error: null, wsUrl });
    return () => own.close();
  }, [wsUrl]);

  const { generations, state, error } = seen.wsUrl === wsUrl ? seen : NOTHING;
  const generation = generations.at(-1);
  const cancel = useCallback(() => subscription.current?.cancel(), []);
  return { generation, generations, text: generation?.text ?? "", state, error, cancel };
}
