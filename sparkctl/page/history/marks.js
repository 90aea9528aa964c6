// The switches and incidents on a time axis.

import { moment, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { Icon } from "../parts/icon.js";

/** @typedef {{time: number, text: string, incident?: number}} Mark A switch, or else an incident. */

// The width of one mark, in pixels.
const ROOM = 24;

/**
 * Marks that would overlap become one, which zooms in on them.
 * @param {{marks: Mark[], since: number, until: number, width: number}} props
 */
export function Marks({ marks, since, until, width }) {
  const room = ((until - since) * ROOM) / (width || 1);
  /** @type {Mark[][]} */
  const groups = [];
  for (const mark of marks.toSorted((a, b) => a.time - b.time)) {
    const last = groups.at(-1);
    if (last && mark.time - last[0].time < room) last.push(mark);
    else groups.push([mark]);
  }
  return html`
    <div class="marks">
      ${groups.map((group) => {
        const incidents = group.filter((mark) => mark.incident !== undefined);
        const named = incidents.length ? incidents : group;
        const label =
          named.length > 1
            ? `${moment(group[0].time)}: ${plural(named.length, incidents.length ? "incident" : "change")}`
            : `${moment(named[0].time)}: ${named[0].text}`;
        const around = { since: Math.floor(group[0].time - room), until: Math.ceil(group[0].time + 2 * room) };
        const href = incidents.length === 1 ? linkTo(`incidents/${incidents[0].incident}`) : linkTo("history", around);
        return html`
          <a key=${group[0].time} class=${incidents.length ? "incident" : "switch"} href=${href} title=${label} aria-label=${label}
            style=${{ left: `${(100 * (group[0].time - since)) / (until - since)}%` }}>
            <${Icon} name=${incidents.length ? "warn" : "switch"} />
          </a>`;
      })}
    </div>`;
}
