// Keeps a reply fresh by asking again. That needs no reconnecting, so it outlasts a restart of the daemon.

import { useEffect, useState } from "preact/hooks";
import { useEventCount, useEverySecond } from "./hooks.js";

/**
 * @template T
 * @typedef {object} Polled
 * @property {T | undefined} data The last reply.
 * @property {import("./api.js").ApiError | undefined} error Why the last request failed.
 * @property {number} age The seconds since the last reply.
 * @property {boolean} isStale There is a reply, and it can no longer be taken for the present.
 */

const RETRY_SECONDS = 2;
// How much later than its turn a reply may come.
const GRACE_SECONDS = 6;
const requests = new EventTarget();

/** Has everything on the screen asked for again, as after an action. */
export const refreshAll = () => requests.dispatchEvent(new Event("refresh"));

/**
 * Asks every so many seconds while the tab is visible, and never twice at once.
 * @template T
 * @param {(before: T | undefined) => Promise<T>} load
 * @param {number} seconds
 * @param {unknown[]} subject What is asked about. When it changes, the last reply is dropped.
 * @returns {Polled<T>}
 */
export function usePolled(load, seconds, subject = []) {
  const key = JSON.stringify(subject);
  const nothing = /** @type {{key: string, at: number, data?: T, error?: any, isLate?: boolean}} */ ({ key, at: 0 });
  const [stored, setStored] = useState(nothing);
  const state = stored.key === key ? stored : nothing;
  const wakings = useEventCount(document, "visibilitychange") + useEventCount(requests, "refresh");

  useEffect(() => {
    if (document.hidden) return;
    let [latest, isOver, next, late] = [state, false, 0, 0];
    const note = (/** @type {typeof state} */ news) => {
      latest = news;
      if (!isOver) setStored(news);
    };
    const turn = async () => {
      late = setTimeout(() => note({ ...latest, isLate: true }), GRACE_SECONDS * 1000);
      try {
        note({ key, data: await load(latest.data), at: Date.now() });
      } catch (error) {
        note({ ...latest, error });
      }
      clearTimeout(late);
      if (!isOver) next = setTimeout(turn, (latest.error ? RETRY_SECONDS : seconds) * 1000);
    };
    turn();
    return () => {
      isOver = true;
      clearTimeout(next);
    };
  }, [key, seconds, wakings]);

  const age = (Date.now() - state.at) / 1000;
  const isStale = state.data !== undefined && Boolean(state.error || state.isLate || age > seconds + GRACE_SECONDS);
  useEverySecond(isStale);
  return { data: state.data, error: state.error, age, isStale };
}
