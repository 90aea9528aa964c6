// This browser's token. It is no cookie, since a browser would send that to every other server on the same Spark.

import { useEventCount } from "./hooks.js";
import { recall, remember } from "./remembered.js";

export const currentToken = () => recall("token");

/** @param {string | null} token */
export function setToken(token) {
  remember("token", token);
  dispatchEvent(new Event("storage")); // the browser tells only the other tabs
}

export function useToken() {
  useEventCount(window, "storage");
  return currentToken();
}
