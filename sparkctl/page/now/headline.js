// The sentence of state.

import { ago, dotted, duration, moment, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { toneOf } from "../parts/badge.js";
import { Icon } from "../parts/icon.js";

/** @param {Api.Lease} lease */
export function leaseInWords({ back_to, ends, seconds, until_idle, idle_for }) {
  const byTime = ends ? `at ${moment(ends)}` : seconds !== null && `${duration(seconds)} after it is ready`;
  const byUse = until_idle !== null && `after ${duration(until_idle)} unused (${duration(idle_for)} so far)`;
  return `${back_to ? `Goes back to ${back_to}` : "Goes down"} ${[byTime, byUse].filter(Boolean).join(" or ")}`;
}

/** @param {{overview: Api.Overview}} props */
export function Headline({ overview }) {
  const { release, nodes, lease, paused, incidents } = overview;
  const tone = toneOf(overview.state);
  const up = nodes.filter((node) => node.state === "up").length;
  const details = dotted(
    release && `Release ${release}`,
    overview.known_good && "known-good",
    overview.marked_bad && "marked bad",
    `${up < nodes.length ? `${up} of ` : ""}${plural(nodes.length, "node")} up`,
  );
  const [last] = incidents;
  return html`
    <section class="headline" aria-label="State">
      <div class="state">
        <span class="emblem ${tone}"><${Icon} name=${tone} /></span>
        <div>
          <h1 aria-live="polite">${overview.summary}</h1>
          <p class="muted">${details}</p>
          ${lease && html`<p class="aside"><${Icon} name="clock" />${leaseInWords(lease)}</p>`}
          ${paused && html`<p class="aside warn"><${Icon} name="pause" />Supervision is paused, so nothing is recovered</p>`}
          ${
            last &&
            html`<a class="aside" href=${linkTo(`incidents/${last.id}`)}>
              <${Icon} name="warn" />${last.workload} went down ${ago(last.time)}.\u00a0See\u00a0why
            </a>`
          }
        </div>
      </div>
    </section>`;
}
