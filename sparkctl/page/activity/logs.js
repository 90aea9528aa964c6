// Chooses a log by its workload, generation and rank.

import { ask } from "../lib/api.js";
import { html } from "../lib/html.js";
import { replaceWith } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { Select } from "../parts/controls.js";
import { loaded } from "../parts/loaded.js";
import { Empty } from "../parts/text.js";
import { LogView } from "./log-view.js";

/** @param {{query: URLSearchParams}} props */
export function Logs({ query }) {
  const polled = usePolled(() => ask("GET /generations"), 4);
  return loaded(polled, ({ generations }) =>
    generations.length
      ? html`<${Choice} generations=${generations} query=${query} />`
      : html`<${Empty} icon="activity" title="There are no logs yet">Each rank's log appears here once a workload has been launched.<//>`,
  );
}

/** @param {Api.Generation} one */
const labelOf = ({ generation, running, failure }) =>
  `${generation || "Items"} · ${failure ? "failed" : running ? "running" : "ended"}`;

/** With no generation chosen, the newest is shown, so the view goes on through a restart. @param {{generations: Api.Generation[], query: URLSearchParams}} props */
function Choice({ generations, query }) {
  const workload = query.get("workload") ?? generations[0].workload;
  const own = generations.filter((one) => one.workload === workload);
  const asked = query.get("generation");
  const shown = asked ? own.find((one) => `${one.generation}` === asked) : own[0];
  const ranks = shown?.ranks.toSorted((a, b) => a.rank - b.rank) ?? [];
  const rank = ranks.find((one) => `${one.rank}` === query.get("rank")) ?? ranks[0];
  const choose = (/** @type {object} */ fields) =>
    replaceWith("activity/logs", { workload, generation: asked, rank: query.get("rank"), ...fields });
  const names = new Set([workload, ...generations.map((one) => one.workload)].sort());
  return html`
    <div class="controls wide three">
      <${Select} label="Workload" value=${workload} options=${[...names].map((name) => [name, name])}
        onChange=${(/** @type {string} */ name) => choose({ workload: name, generation: null, rank: null })} />
      <${Select} label="Generation" value=${asked ?? ""} options=${[["", "Newest"], ...own.map((one) => [`${one.generation}`, labelOf(one)])]}
        onChange=${(/** @type {string} */ number) => choose({ generation: number || null })} />
      ${
        shown &&
        html`<${Select} label="Rank" value=${`${rank?.rank}`} options=${ranks.map((one) => [`${one.rank}`, `${one.rank} on ${one.node}`])}
          onChange=${(/** @type {string} */ number) => choose({ rank: number })} />`
      }
    </div>
    ${
      shown && rank
        ? html`<${LogView} key=${`${workload} ${shown.generation} ${rank.rank}`} generation=${shown} rank=${rank} />`
        : html`<${Empty} icon="activity" title="This log is not kept">It has not been launched, or newer launches have taken its place.<//>`
    }`;
}
