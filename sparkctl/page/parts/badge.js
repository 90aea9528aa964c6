// Shows a state as a word, a shape and a colour.

import { capitalized } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

const STATES = {
  good: "ready up done succeeded ok known-good",
  warn: "degraded warn reverted",
  bad: "failed fail unreachable refused",
  busy: "starting stopping running checking reverting",
  idle: "stopped cancelled queued waiting",
};

/** @param {string} state */
export const toneOf = (state) =>
  Object.entries(STATES).find(([, states]) => states.split(" ").includes(state))?.[0] ?? "unknown";

/** @param {{state: string, tone?: string}} props */
export const Badge = ({ state, tone = toneOf(state) }) =>
  html`<span class="badge ${tone}"><${Icon} name=${tone} />${capitalized(state)}</span>`;
