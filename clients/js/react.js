import { useEffect, useMemo, useRef, useState } from "react";
import { watch } from "./index.js";

/** @typedef {import("./index.js").Subscription} Subscription */
/**
 * @typedef {object} Snapshot
 * @property {import("./generation.js").Generation[]} generations
 * @property {import("./connection.js").ConnectionState} state
 * @property {import("./generation.js").ErrorDetail | null} error
 * @property {boolean} loading
 * @property {boolean} hasMore
 */

/** @type {Snapshot} */
const NOTHING = { generations: [], state: "closed", error: null, loading: false, hasMore: false };

/**
 * Watch a generation or a conversation, and render again at each frame.
 *
 * @param {string | null | undefined} wsUrl
 * @param {{getToken?: () => Promise<string>, transcript?: boolean}} [options]
 */
export function useTidewire(wsUrl, { getToken, transcript } = {}) {
  const [seen, setSeen] = useState({ ...NOTHING, wsUrl });
  const subscription = useRef(/** @type {Subscription | null} */ (null));
  // A generation can be stopped while it is being created, before there is a URL to watch it by.
  const lastStopped = useRef(/** @type {unknown} */ (null));
  const latestGetToken = useRef(getToken);
  useEffect(() => void (latestGetToken.current = getToken));

  useEffect(() => {
    if (!wsUrl) return;
    /** @type {Subscription} */
    let own;
    /** @type {Snapshot["error"]} */
    let error = null;
    const show = () => {
      const { generations, state, loading, hasMore } = own;
      setSeen({ generations, state, loading, hasMore, error, wsUrl });
    };
    try {
      own = watch(wsUrl, {
        transcript,
        getToken: latestGetToken.current && (async () => (await latestGetToken.current?.()) ?? ""),
        onChange: show,
        onState: show,
        onError(detail) {
          error = detail;
          show();
        },
      });
    } catch (problem) {
      const { message } = /** @type {Error} */ (problem);
      setSeen({ ...NOTHING, error: { type: "invalid_request_error", message }, wsUrl });
      return;
    }
    subscription.current = own;
    if (lastStopped.current && !wsUrl.includes("conversation=")) own.cancel(lastStopped.current);
    return () => {
      subscription.current = null;
      own.close();
    };
  }, [wsUrl, transcript]);

  const actions = useMemo(() => {
    const watching = () => {
      if (!subscription.current) throw new Error("Nothing is being watched.");
      return subscription.current;
    };
    return {
      /** @param {unknown} [which] */
      cancel(which) {
        if (which instanceof Promise) lastStopped.current = which;
        subscription.current?.cancel(which);
      },
      loadEarlier: async () => watching().loadEarlier(),
      /** @type {Subscription["approve"]} */
      approve: async (call) => watching().approve(call),
      /** @type {Subscription["deny"]} */
      deny: async (call, reason) => watching().deny(call, reason),
      /** @type {Subscription["answer"]} */
      answer: async (call, result, options) => watching().answer(call, result, options),
    };
  }, []);

  const { generations, state, error, loading, hasMore } = seen.wsUrl === wsUrl ? seen : NOTHING;
  const generation = generations.at(-1);
  const pendingCalls = useMemo(() => generations.flatMap((each) => each.pendingCalls), [generations]);
  return { generation, generations, text: generation?.text ?? "", pendingCalls, state, error, loading, hasMore, ...actions };
}
