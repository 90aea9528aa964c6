// The builds: what was measured, what was launched, and how two releases differ.

import { ask } from "../lib/api.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { loaded } from "../parts/loaded.js";
import { BackLink, Section } from "../parts/text.js";
import { Difference } from "./difference.js";
import { Releases } from "./releases.js";
import { Scoreboard } from "./scoreboard.js";
import { SpeedChart } from "./speed-chart.js";

const MOST_RELEASES = 200;

/** @param {import("../shell.js").ScreenProps} props */
export function BuildsScreen({ overview, place: { path, query } }) {
  const releases = usePolled(() => ask("GET /releases", { limit: MOST_RELEASES }), 20);
  const scoreboard = usePolled(() => ask("GET /scoreboard"), 30);
  if (path[1] === "difference") {
    return html`
      <${BackLink} href=${linkTo("builds")}>Builds<//>
      ${loaded(releases, (data) => html`<${Difference} releases=${data.releases} from=${query.get("from")} to=${query.get("to")} />`)}`;
  }
  return html`
    <div class="screen-head"><h1>Builds</h1></div>
    ${loaded(scoreboard, (data) => html`<${Scoreboard} rows=${data.rows} current=${overview.release} />`)}
    <div class="columns">
      ${scoreboard.data && html`<${SpeedChart} rows=${scoreboard.data.rows} current=${overview.release} />`}
      <${Section} title="Releases">${loaded(releases, (data) => html`<${Releases} releases=${data.releases} />`)}<//>
    </div>`;
}
