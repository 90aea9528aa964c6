// Speed against KV cache, with a point for each release's newest measurement. Up and to the right is better.

import { useState } from "preact/hooks";
import { count, number } from "../lib/format.js";
import { useWidth } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Select } from "../parts/controls.js";
import { Section } from "../parts/text.js";
import { buildOf, keyOf, speedColumns } from "./columns.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [280, 44, 18, 28, 44];
const [LETTER_WIDTH, LINE_HEIGHT, LONGEST_LABEL] = [6.8, 15, 22];
// A label that is closer than this beside another point is read as that point's.
const CLEAR_OF_A_POINT = 24;

/** @typedef {{row: Api.Row, kv: number, speed: number}} Point */

/** Round figures from 0 to just past `most`. @param {number} most */
function ticksUpTo(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * ([1, 2, 5].find((factor) => most / (power * factor) <= 5) ?? 10);
  return Array.from({ length: Math.ceil((most * 1.03) / step) + 1 }, (_, place) => place * step);
}

/** @param {{rows: Api.Row[], current: number | null}} props */
export function SpeedChart({ rows, current }) {
  const [key, setKey] = useState("");
  const columns = speedColumns(rows).filter((column) => rows.some((row) => row.kv_tokens && column.value(row)));
  const column = columns.find((one) => keyOf(one) === key) ?? columns[0];
  if (!column) return null;
  const measured = rows
    .map((row) => ({ row, kv: row.kv_tokens, speed: column.value(row) }))
    .filter((one) => one.kv && one.speed);
  const points = [...new Map(measured.map((one) => [one.row.release, one])).values()];
  const options = columns.map((one) => [keyOf(one), `${one.title}${one.unit.replace("tokens/s", "")}`]);
  const choice =
    columns.length > 1 &&
    html`<${Select} label="Requests" options=${options} value=${keyOf(column)} onChange=${setKey} />`;
  return html`<${Section} title="Speed against KV cache" aside=${choice}><div class="card"><${Scatter} points=${points} current=${current} /></div><//>`;
}

/** @param {{points: Point[], current: number | null}} props */
function Scatter({ points, current }) {
  const [element, width] = useWidth();
  const [across, up] = [points.map((one) => one.kv), points.map((one) => one.speed)].map((all) =>
    ticksUpTo(Math.max(...all)),
  );
  const x = (/** @type {number} */ kv) => LEFT + (kv / across[across.length - 1]) * (width - LEFT - RIGHT);
  const y = (/** @type {number} */ speed) => HEIGHT - BOTTOM - (speed / up[up.length - 1]) * (HEIGHT - TOP - BOTTOM);

  // The current release and the fastest get a label first. One that would overlap another is left to the tooltip.
  const taken = points.map((one) => ({ middle: x(one.kv), half: CLEAR_OF_A_POINT, top: y(one.speed) + 4 }));
  /** @param {Point} point */
  function labelOf({ row, kv, speed }) {
    const name = buildOf(row);
    const text = name.length > LONGEST_LABEL ? `${row.profile.slice(0, LONGEST_LABEL - 5)} (${row.release})` : name;
    const half = (text.length * LETTER_WIDTH) / 2;
    const middle = Math.min(width - half, Math.max(LEFT + half, x(kv)));
    const isFree = (/** @type {number} */ top) =>
      taken.every((one) => Math.abs(one.top - top) >= LINE_HEIGHT || Math.abs(one.middle - middle) >= one.half + half);
    const top = [y(speed) - 14, y(speed) + 22].find(isFree);
    if (top === undefined) return null;
    taken.push({ middle, half, top });
    return html`<text class="name" x=${middle} y=${top}>${text}</text>`;
  }
  /** @param {Point} point */
  const dot = (point) => html`
    <g transform=${`translate(${x(point.kv)} ${y(point.speed)})`}>
      <title>${buildOf(point.row)}, release ${point.row.release}: ${number(point.speed, 1)} tokens/s, ${count(point.kv)} KV tokens</title>
      ${point.row.release === current && html`<circle class="ring" r="9" />`}<circle class="dot" r="5" />
    </g>`;
  const ordered = points.toSorted(
    (a, b) => +(b.row.release === current) - +(a.row.release === current) || b.speed - a.speed,
  );
  return html`
    <div ref=${element} class="scatter">
      ${
        width > 0 &&
        html`<svg width=${width} height=${HEIGHT} role="img" aria-label="Speed against KV cache. The scoreboard has the same figures.">
          ${up.map((tick) => html`<path d=${`M${LEFT} ${y(tick)}H${width - RIGHT}`} /><text class="end" x=${LEFT - 8} y=${y(tick) + 4}>${count(tick)}</text>`)}
          ${across.map((tick) => html`<text x=${x(tick)} y=${HEIGHT - BOTTOM + 18}>${count(tick)}</text>`)}
          <text class="start" x="0" y="10">Tokens a second</text>
          <text class="end" x=${width} y=${HEIGHT - 4}>KV cache, in tokens</text>
          ${points.some((one) => one.row.release === current) && html`<circle class="ring" cx="7" cy=${HEIGHT - 8} r="5" /><text class="start" x="18" y=${HEIGHT - 4}>Current release</text>`}
          ${ordered.map(dot)}${ordered.map(labelOf)}
        </svg>`
      }
    </div>`;
}
