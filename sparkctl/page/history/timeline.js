// Several charts on one time axis, with one cursor and the marks of what happened.

import { useMemo } from "preact/hooks";
import { day, minute, moment, number, second } from "../lib/format.js";
import { useWidth } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { figureAt } from "./columns.js";
import { useCursor } from "./cursor.js";
import { Marks } from "./marks.js";
import { DASHES, LEFT, Plot, RIGHT } from "./plot.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {string} unit
 * @property {number} digits
 * @property {number} longest The most seconds between two readings that are no gap.
 * @property {import("./columns.js").Line[]} lines
 */

// More rules than this would hide the lines.
const MOST_RULES = 24;

/**
 * @param {object} props
 * @param {Chart[]} props.charts
 * @param {import("./marks.js").Mark[]} props.marks
 * @param {number} props.since
 * @param {number} props.until
 * @param {string} [props.picked] The line that stands out where there are too many to tell apart.
 * @param {(since: number, until: number) => void} [props.onZoom] Without it, the marks are only rules.
 */
export function Timeline({ charts, marks, since, until, picked, onZoom }) {
  const [element, width] = useWidth();
  const { share, dragFrom, time, handlers } = useCursor(since, until, onZoom);
  const at = (/** @type {number} */ own) => `${100 * own}%`;
  const shown = marks.filter((mark) => mark.time >= since && mark.time <= until);
  const near = shown.filter((mark) => time !== null && Math.abs(mark.time - time) < (until - since) / 100).at(-1);
  const ruled = shown.length > MOST_RULES ? shown.filter((mark) => mark.incident !== undefined) : shown;
  const overlay = html`
    <div class="overlay">
      ${ruled.length <= MOST_RULES && ruled.map((mark) => html`<i class=${mark.incident === undefined ? "rule" : "rule incident"} style=${{ left: at((mark.time - since) / (until - since)) }} />`)}
      ${share !== null && html`<i class="cursor" style=${{ left: at(Math.min(share, dragFrom ?? share)), width: at(Math.abs(share - (dragFrom ?? share))) }} />`}
    </div>`;
  return html`
    <div class="card timeline">
      <div ref=${element} tabindex="0" role="group" aria-label="Charts. The left and right arrow keys move through time." ...${handlers}>
        <div class="timeline-head">
          <p aria-live="polite">
            ${time === null ? html`<span class="muted">${day(since)}, ${minute(since)} to ${day(since) === day(until) ? "" : `${day(until)}, `}${minute(until)}</span>` : html`<strong>${moment(time, second)}</strong> <span class="muted">${near?.text}</span>`}
          </p>
          ${onZoom && shown.length > 0 && html`<${Marks} marks=${shown} since=${since} until=${until} width=${width - LEFT - RIGHT} />`}
        </div>
        ${charts.map((chart) => html`<${Panel} key=${chart.title} ...${{ chart, since, until, picked, time, overlay }} />`)}
      </div>
    </div>`;
}

/** @param {{chart: Chart, since: number, until: number, picked?: string, time: number | null, overlay: unknown}} props */
function Panel({ chart, since, until, picked, time, overlay }) {
  const { title, unit, digits, longest } = chart;
  const isCrowded = chart.lines.length > DASHES.length;
  const lines = useMemo(
    () =>
      chart.lines.map((line, place) => ({ ...line, style: isCrowded ? (line.label === picked ? 0 : null) : place })),
    [chart.lines, picked],
  );
  const read = lines.map((line) => ({
    ...line,
    figure: figureAt(line, time ?? until, time === null ? 2 * longest : longest),
  }));
  const ranked = read.filter((one) => one.figure !== null).sort((a, b) => Number(a.figure) - Number(b.figure));
  /** @param {(typeof read)[number] | undefined} line */
  const entry = (line, lead = "") =>
    line &&
    html`<li>${lead || html`<${Swatch} style=${line.style ?? 0} />`}${line.label} <b>${number(line.figure, digits)}</b></li>`;
  return html`
    <figure class="panel">
      <figcaption>
        <h3>${title} <small>${unit}</small></h3>
        <ul class="readout">
          ${read.filter((one) => one.style !== null).map((one) => entry(one))}
          ${isCrowded && [entry(ranked[0], "Lowest: "), entry(ranked.at(-1), "Highest: ")]}
        </ul>
      </figcaption>
      ${
        lines.length === 0
          ? html`<p class="nothing-seen">Nothing was seen in this time.</p>`
          : html`<div class="plot-frame"><${Plot} lines=${lines} longest=${longest} since=${since} until=${until} />${overlay}</div>`
      }
    </figure>`;
}

/** @param {{style: number}} props */
const Swatch = ({ style }) => html`
  <svg class="swatch" viewBox="0 0 18 4" aria-hidden="true">
    <path d="M0 2h18" stroke-dasharray=${DASHES[style].join(" ")} style=${{ stroke: `var(--series-${style})` }} />
  </svg>`;
