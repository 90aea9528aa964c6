// Which screen is shown. It is all after the `#`, so the page works under any path.

import { useEventCount } from "./hooks.js";

/** @typedef {{path: string[], query: URLSearchParams}} Place */

/** @returns {Place} */
export function useLocation() {
  useEventCount(window, "hashchange");
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/"), query: new URLSearchParams(query) };
}

/** @param {object} fields */
export function queryOf(fields) {
  const pairs = Object.entries(fields).flatMap(([key, value]) => [value ?? []].flat().map((one) => [key, `${one}`]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** @param {string} path */
export const linkTo = (path, fields = {}) => `#/${path}${queryOf(fields)}`;

/** Changes the place without adding to the browser's history. @param {string} path */
export const replaceWith = (path, fields = {}) => location.replace(linkTo(path, fields));
