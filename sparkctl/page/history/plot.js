// Draws one chart over time with uPlot.

import { useLayoutEffect } from "preact/hooks";
import { day, minute, second } from "../lib/format.js";
import { useEventCount, useWidth } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { toColumns } from "./columns.js";

/** @typedef {import("./columns.js").Line & {style: number | null}} StyledLine A style of null is for the background. */

// Every chart has these margins, so that they share one time axis. The stylesheet has them too.
export const [LEFT, RIGHT] = [46, 14];
export const DASHES = [[], [6, 3], [2, 3], [9, 3, 2, 3]];
const DARK = matchMedia("(prefers-color-scheme: dark)");

/** @param {{lines: StyledLine[], longest: number, since: number, until: number}} props */
export function Plot({ lines, longest, since, until }) {
  const [element, width] = useWidth();
  const themes = useEventCount(DARK, "change");
  useLayoutEffect(() => {
    if (!element.current || !width) return;
    const styles = getComputedStyle(element.current);
    const colour = (/** @type {string} */ name) => styles.getPropertyValue(`--${name}`);
    const axis = { stroke: colour("muted"), font: `11px ${styles.fontFamily}`, ticks: { show: false } };
    const grid = { stroke: colour("line"), width: 1 };
    const drawn = lines.toSorted((a, b) => +(a.style !== null) - +(b.style !== null));
    /** @type {import("uplot").Options} */
    const options = {
      width,
      height: element.current.clientHeight,
      padding: [8, RIGHT, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: { x: { range: [since, until] }, y: { range: (_, __, most) => [0, most ? most * 1.12 : 1] } },
      axes: [
        { ...axis, grid: { show: false }, size: 24, space: width < 500 ? 52 : 90, values: timeLabels },
        { ...axis, grid, size: LEFT, gap: 4, space: 28 },
      ],
      series: [
        {},
        ...drawn.map(({ style }) =>
          seriesOf(style, colour(style === null ? "series-crowd" : `series-${style % DASHES.length}`), lines.length),
        ),
      ],
    };
    const plot = new uPlot(options, toColumns(drawn, longest), element.current);
    return () => plot.destroy();
  }, [lines, longest, since, until, width, themes]);
  return html`<div class="plot" ref=${element} aria-hidden="true" />`;
}

/** @param {number | null} style @param {string} stroke @param {number} count @returns {import("uplot").Series} */
const seriesOf = (style, stroke, count) => ({
  stroke,
  width: style === null ? 1 : 1.4,
  dash: DASHES[(style ?? 0) % DASHES.length].map((length) => length * devicePixelRatio),
  fill: count === 1 ? `${stroke}1f` : undefined,
  points: { show: false, size: 3, fill: stroke, filter: loneReadings },
});

/** A reading with a gap on each side has no line, and gets a dot. @param {import("uplot")} plot @param {number} line */
function loneReadings(plot, line) {
  const figures = Array.from(plot.data[line]);
  const isGap = (/** @type {number} */ place) => place < 0 || place >= figures.length || figures[place] === null;
  return figures.flatMap((figure, place) => (figure != null && isGap(place - 1) && isGap(place + 1) ? [place] : []));
}

/** @param {unknown} _ @param {number[]} times */
function timeLabels(_, times) {
  const clock = times[1] - times[0] < 60 ? second : minute;
  return times.map((time) => (second(time) === "00:00:00" ? day(time) : clock(time)));
}
