// Every measurement, as a table that sorts.

import { useState } from "preact/hooks";
import { dotted, UNSEEN } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useRemembered } from "../lib/remembered.js";
import { Icon } from "../parts/icon.js";
import { Empty, Section } from "../parts/text.js";
import { buildOf, columnsOf, keyOf, remarksOn } from "./columns.js";

const ROWS_SHOWN = 15;

/** @param {{rows: Api.Row[], current: number | null}} props */
export function Scoreboard({ rows, current }) {
  if (rows.length === 0) {
    return html`<${Section} title="Scoreboard">
      <${Empty} icon="builds" title="Nothing has been measured yet">${"`sparkctl bench` measures what runs, and `sparkctl compare` measures several builds in turn."}<//>
    <//>`;
  }
  return html`<${Section} title="Scoreboard"><${Table} rows=${rows} current=${current} /><//>`;
}

/** @param {{rows: Api.Row[], current: number | null}} props */
function Table({ rows, current }) {
  const columns = columnsOf(rows);
  const [key, setKey] = useRemembered("sort-by", "");
  const [direction, setDirection] = useRemembered("sort-direction", "descending");
  const [showsAll, setShowsAll] = useState(false);
  const by = key === "Build" ? null : (columns.find((one) => keyOf(one) === key) ?? columns[0]);
  const sign = direction === "ascending" ? 1 : -1;
  const sorted = rows.toSorted((a, b) => {
    if (!by) return sign * buildOf(a).localeCompare(buildOf(b));
    const [first, second] = [by.value(a), by.value(b)];
    return first == null || second == null ? +(first == null) - +(second == null) : sign * (first - second);
  });

  /** @param {string} own @param {string} title @param {string} unit @param {boolean | undefined} startsLow */
  function heading(own, title, unit, startsLow) {
    const isSorted = own === (by ? keyOf(by) : "Build");
    const sort = () => {
      setDirection((isSorted ? sign < 0 : startsLow) ? "ascending" : "descending");
      setKey(own);
    };
    return html`
      <th scope="col" aria-sort=${isSorted ? direction : undefined}>
        <button onClick=${sort}><span>${isSorted && html`<${Icon} name=${sign > 0 ? "up" : "down"} />`}${title}</span><small>${unit || "\u00a0"}</small></button>
      </th>`;
  }
  /** @param {Api.Row} row */
  const line = (row) => html`
    <tr>
      <th scope="row">
        <strong>${buildOf(row)}</strong>
        <small title=${row.method}>${dotted(row.release ? `Release ${row.release}` : "Not launched", row.release && row.release === current && "current", row.again && "again")}</small>
        ${remarksOn(row) && html`<small class="remarks">${remarksOn(row)}</small>`}
      </th>
      ${columns.map((column) => {
        const value = column.value(row);
        return html`<td class=${column === by ? "sorted" : ""}>${value == null ? UNSEEN : column.show(value, row)}</td>`;
      })}
    </tr>`;
  const methods = new Set(rows.map((row) => row.method).filter(Boolean));
  return html`
    <div class="card flush">
      <div class="scrolls" tabindex="0" role="group" aria-label="The scoreboard's table">
        <table class="scores">
          <thead><tr>${heading("Build", "Build", "", true)}${columns.map((one) => heading(keyOf(one), one.title, one.unit, one.lessIsBetter))}</tr></thead>
          <tbody>${sorted.slice(0, showsAll ? undefined : ROWS_SHOWN).map(line)}</tbody>
        </table>
      </div>
      ${!showsAll && rows.length > ROWS_SHOWN && html`<button class="row more" onClick=${() => setShowsAll(true)}>Show all ${rows.length}</button>`}
    </div>
    ${methods.size > 1 && html`<p class="remark">These rows were not all measured in the same way. <code>sparkctl scoreboard</code> gives each method.</p>`}`;
}
