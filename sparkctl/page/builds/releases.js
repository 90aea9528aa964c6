// The releases, newest first.

import { useState } from "preact/hooks";
import { ActionButton } from "../actions/actions.js";
import { dotted, moment } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { Badge } from "../parts/badge.js";
import { Empty } from "../parts/text.js";

const SHOWN = 10;

/** @param {{releases: Api.ListedRelease[]}} props */
export function Releases({ releases }) {
  const [showsAll, setShowsAll] = useState(false);
  if (releases.length === 0)
    return html`<${Empty} icon="builds" title="Nothing has been launched yet">Each launch of a profile is kept as a release, which you can go back to.<//>`;
  const current = releases.find((one) => one.current) ?? releases[0];
  const shown = releases.filter((one, place) => showsAll || place < SHOWN || one.layer);

  /** @param {Api.ListedRelease} release */
  function row({ id, profile, created, trial, set, notes, known_good, mark, layer, role, job }) {
    const other = id === current.id ? (releases.find((one) => one.id < id) ?? releases[0]).id : id;
    return html`
      <li key=${id} class="row release">
        <span class="ordinal">${id}</span>
        <span class="row-text">
          <strong>${profile}</strong>
          <small>${dotted(moment(created), role !== "profile" && role, job && "job", trial && !job && "trial", set.join(" "), ...notes)}</small>
          <span class="buttons">
            ${layer && html`<span class="tag">Current</span>`}
            ${known_good && html`<${Badge} state="known-good" />`}
            ${mark === "bad" && html`<${Badge} state="marked bad" tone="bad" />`}
          </span>
        </span>
        <span class="buttons">
          ${!layer && !job && html`<${ActionButton} kind="quiet" label=${`Launch release ${id}`} route="back" request=${{ release: id }}>Launch<//>`}
          ${releases.length > 1 && html`<a class="button quiet" aria-label=${`Compare release ${id}`} href=${linkTo("builds/difference", { from: other, to: current.id })}>Compare</a>`}
        </span>
      </li>`;
  }
  return html`
    <ul class="rows card">
      ${shown.map(row)}
      ${shown.length < releases.length && html`<li><button class="row more" onClick=${() => setShowsAll(true)}>Show the newest ${releases.length}</button></li>`}
    </ul>`;
}
