// What this browser keeps between visits.

import { useState } from "preact/hooks";

// A proxy may serve two clusters under one origin.
const keyOf = (/** @type {string} */ name) => `sparkctl:${location.pathname}:${name}`;
/** For a browser that refuses to store anything. @type {Map<string, string | null>} */
const unstored = new Map();

/** @param {string} name */
export function recall(name) {
  try {
    return localStorage.getItem(keyOf(name));
  } catch {
    return unstored.get(name) ?? null;
  }
}

/** @param {string} name @param {string | null} value */
export function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(keyOf(name));
    else localStorage.setItem(keyOf(name), value);
  } catch {
    unstored.set(name, value);
  }
}

/**
 * State that outlasts a reload.
 * @param {string} name @param {string} initial
 * @returns {[string, (value: string) => void]}
 */
export function useRemembered(name, initial) {
  const [value, setValue] = useState(() => recall(name) ?? initial);
  return [
    value,
    (next) => {
      remember(name, next);
      setValue(next);
    },
  ];
}
