// The two requests behind each action: its dry run, and the real one.

import { ask } from "../lib/api.js";

/** @typedef {"up" | "down" | "restart" | "rollback" | "back"} Change */

/** @param {Api.Action} action @returns {Promise<Api.DryRun>} */
export const dryRun = ({ route, request }) =>
  ask(`POST /dry-runs/${/** @type {Change | "cancel" | "pause"} */ (route)}`, request);

/** @param {Api.Action} action */
export function carryOut({ route, request }) {
  if (route === "pause") return ask("PUT /paused", request);
  if (route === "cancel") return ask("POST /operations/{id}/cancel", request);
  return ask(`POST /operations/${/** @type {Change} */ (route)}`, request);
}
