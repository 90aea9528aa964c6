// What changed from one release to another, and what that did to the measurements.

import { ask } from "../lib/api.js";
import { count, duration, number } from "../lib/format.js";
import { html } from "../lib/html.js";
import { replaceWith } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { Select } from "../parts/controls.js";
import { loaded } from "../parts/loaded.js";
import { Empty, Section } from "../parts/text.js";

/** @typedef {{what: string, before: string | null, after: string | null, note?: string | false}} Change */

/** @param {{releases: Api.ListedRelease[], from: string, to: string}} props */
export function Difference({ releases, from, to }) {
  const polled = usePolled(() => ask("GET /releases/{first}/diff", { first: Number(from), second: Number(to) }), 60, [
    from,
    to,
  ]);
  const options = releases.map(({ id, profile }) => [`${id}`, `${id} · ${profile}`]);
  const change = (/** @type {string} */ end) => (/** @type {string} */ id) =>
    replaceWith("builds/difference", { from, to, [end]: id });
  return html`
    <div class="screen-head">
      <h1>Difference</h1>
      <div class="controls">
        <${Select} label="From" options=${options} value=${from} onChange=${change("from")} />
        <${Select} label="To" options=${options} value=${to} onChange=${change("to")} />
      </div>
    </div>
    ${loaded(polled, (diff) => {
      const settings = diff.changes.map((one) => ({
        ...one,
        note: !one.restorable && "A rollback does not put this back",
      }));
      const measured = measuredChanges(diff);
      return html`
        <div class="columns">
          <${Section} title="What changed">
            ${settings.length ? html`<${Changes} changes=${settings} />` : html`<${Empty} icon="good" title="No difference">Their settings, builds and hosts are the same, as far as they were recorded.<//>`}
          <//>
          ${measured.length > 0 && html`<${Section} title="What was measured"><${Measured} changes=${measured} diff=${diff} /><//>`}
        </div>`;
    })}`;
}

/** @param {Api.Diff} diff @returns {Change[]} */
function measuredChanges({ benches, measured, tests }) {
  const speeds = benches.flatMap(({ workload, context, levels, baseline }) =>
    levels.map(({ concurrency, tokens_per_second, change_percent: change, noise }) => ({
      what: `${workload}: tokens/s, ${concurrency} at once${context ? ` at ${count(context)}` : ""}`,
      before: number(baseline?.levels.find((one) => one.concurrency === concurrency)?.tokens_per_second, 1),
      after: number(tokens_per_second, 1),
      note: change != null && (noise ? "within the noise" : `${change > 0 ? "+" : ""}${number(change, 0, "%")}`),
    })),
  );
  const starts = measured.flatMap(({ workload, before, after }) => [
    ...(before.kv_tokens || after.kv_tokens
      ? [{ what: `${workload}: KV tokens`, before: count(before.kv_tokens), after: count(after.kv_tokens) }]
      : []),
    { what: `${workload}: start`, before: duration(before.start_seconds), after: duration(after.start_seconds) },
  ]);
  const verdicts = tests.map(({ workload, check, before, after }) => ({
    what: `${workload}: ${check}`,
    before: before.level,
    after: after.level,
  }));
  return [...speeds, ...starts, ...verdicts];
}

/** @param {{changes: Change[]}} props */
const Changes = ({ changes }) => html`
  <ul class="rows card">
    ${changes.map(
      ({ what, before, after, note }) => html`
        <li class="change">
          <strong>${what}</strong>
          ${before !== null && html`<del>${before}</del>`}${after !== null && html`<ins>${after}</ins>`}
          ${note && html`<small>${note}</small>`}
        </li>`,
    )}
  </ul>`;

/** @param {{changes: Change[], diff: Api.Diff}} props */
const Measured = ({ changes, diff }) => html`
  <div class="card flush">
    <table class="measured">
      <thead><tr><th scope="col">Release</th><th scope="col">${diff.from}</th><th scope="col">${diff.to}</th></tr></thead>
      <tbody>
        ${changes.map(({ what, before, after, note }) => html`<tr><th scope="row">${what}</th><td>${before}</td><td>${after}${note && html`<small>${note}</small>`}</td></tr>`)}
      </tbody>
    </table>
  </div>`;
