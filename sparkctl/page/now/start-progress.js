// How far a workload's start has got: its phase, and the daemon's estimate.

import { capitalized, duration, percent, roughly } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Progress } from "../parts/text.js";

/** @param {Api.Start} start */
function estimateOf({ seconds, seconds_left, last_seconds, empty_cache }) {
  if (seconds_left !== null) return `About ${roughly(seconds_left)} left`;
  if (last_seconds !== null) return `${duration(seconds)} so far; the last start took ${duration(last_seconds)}`;
  return `${duration(seconds)} so far${empty_cache ? "; a first start may compile its kernels" : ", with no estimate yet"}`;
}

/** @param {{name?: string, start: Api.Start}} props */
export function StartProgress({ name, start }) {
  const { phase, fraction, seconds, seconds_left } = start;
  const text = (name ? `${name}: ${phase}` : capitalized(phase)) + (fraction ? ` (${percent(fraction)})` : "");
  return html`
    <div class="stage">
      <p><strong>${text}</strong><span class="muted">${estimateOf(start)}</span></p>
      <${Progress} label=${text} fraction=${seconds_left === null ? fraction : seconds / (seconds + seconds_left || 1)} />
    </div>`;
}
