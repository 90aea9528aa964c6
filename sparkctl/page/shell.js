// What is around every screen: the navigation, the overview that they share, and whether it is live.

import { useEffect, useRef, useState } from "preact/hooks";
import { Actions } from "./actions/actions.js";
import { DeviceDialog } from "./device.js";
import { ask } from "./lib/api.js";
import { setClock } from "./lib/clock.js";
import { duration, plural } from "./lib/format.js";
import { html } from "./lib/html.js";
import { linkTo, useLocation } from "./lib/location.js";
import { usePolled } from "./lib/polling.js";
import { Icon } from "./parts/icon.js";
import { loaded } from "./parts/loaded.js";
import { screenAt } from "./screens.js";

/** @typedef {{overview: Api.Overview, place: import("./lib/location.js").Place}} ScreenProps */

const TABS = { now: "Now", history: "History", builds: "Builds", activity: "Activity" };

/** @param {Api.Overview | undefined} before */
async function loadOverview(before) {
  const overview = await ask("GET /overview");
  if (before && before.version !== overview.version) location.reload(); // an upgrade brings its own page
  setClock(overview.time);
  return overview;
}

export function Shell() {
  const place = useLocation();
  const polled = usePolled(loadOverview, 2);
  const device = usePolled(() => ask("GET /web/session"), 3600).data;
  const [showsDevice, setShowsDevice] = useState(false);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const screen = screenAt(place);
  const { data, isStale } = polled;
  const problems = data?.problems.length ?? 0;

  useEffect(() => {
    document.title = data && !isStale ? `${data.summary.replace(/\.$/, "")} · sparkctl` : "sparkctl";
  }, [data?.summary, isStale]);
  useEffect(() => {
    scrollTo(0, 0);
    // The link that led here may be gone, and the focus with it.
    if (document.activeElement === document.body && location.hash.length > 2)
      main.current?.focus({ preventScroll: true });
  }, [place.path.join("/")]);

  return html`
    <header class="top">
      <a class="brand" href=${linkTo("")}><img src="icon.svg" alt="" width="26" height="26" />sparkctl</a>
      <nav aria-label="Screens">
        ${Object.entries(TABS).map(
          ([tab, label]) => html`
            <a href=${linkTo(tab)} aria-current=${tab === screen.tab ? "page" : undefined}>
              <${Icon} name=${tab} />${label}
              ${tab === "now" && problems > 0 && html`<b aria-label=${plural(problems, "problem")}>${problems}</b>`}
            </a>`,
        )}
      </nav>
      ${device?.role === "view" && html`<span class="tag">View only</span>`}
      <${Liveness} polled=${polled} />
      <button class="quiet" aria-label="This device" disabled=${!device} onClick=${() => setShowsDevice(true)}>
        <${Icon} name="device" />
      </button>
    </header>
    <main ref=${main} tabindex="-1">
      <${Actions} overview=${data} mayAct=${device?.role === "operate"} isLive=${!isStale}>
        ${loaded(polled, (overview) => html`<${screen.view} overview=${overview} place=${place} />`)}
      <//>
    </main>
    ${
      showsDevice &&
      html`<${DeviceDialog} device=${device} version=${data?.version} onClose=${() => setShowsDevice(false)} />`
    }`;
}

/** @param {{polled: import("./lib/polling.js").Polled<Api.Overview>}} props */
function Liveness({ polled: { data, isStale, age, error } }) {
  if (data && !isStale) return html`<span class="liveness live">Live</span>`;
  const text = data ? `${duration(age)} old` : error ? "No answer" : "Connecting";
  return html`<span class="liveness"><${Icon} name="clock" />${text}</span>`;
}
