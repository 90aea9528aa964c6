// The actions on the whole cluster.

import { useState } from "preact/hooks";
import { ActionButton, useActions } from "../actions/actions.js";
import { ProfilePicker } from "../actions/profile-picker.js";
import { html } from "../lib/html.js";
import { Icon } from "../parts/icon.js";

/** @param {{overview: Api.Overview}} props */
export function Toolbar({ overview }) {
  const { mayAct, isLive } = useActions();
  const [picking, setPicking] = useState("");
  const { profile, paused } = overview;
  if (!mayAct) return null;
  return html`
    <div class="toolbar" role="group" aria-label="Actions">
      <button class=${overview.problems.length + overview.operations.length ? "" : "primary"} disabled=${!isLive} onClick=${() => setPicking("switch")}><${Icon} name="switch" />Switch</button>
      <button disabled=${!isLive} onClick=${() => setPicking("add")}><${Icon} name="add" />Add</button>
      ${
        profile &&
        html`
          <${ActionButton} label="Go back" route="back" icon="back">Back<//>
          <${ActionButton} label=${`Restart ${profile}`} route="restart" icon="restart">Restart<//>
          <${ActionButton} label="Roll back" route="rollback" icon="rollback" />`
      }
      ${
        (overview.layers.length > 0 || paused) &&
        html`<${ActionButton} label=${`${paused ? "Resume" : "Pause"} supervision`} route="pause"
          request=${{ paused: !paused }} icon=${paused ? "start" : "pause"}>${paused ? "Resume" : "Pause"}<//>`
      }
    </div>
    ${picking && html`<${ProfilePicker} add=${picking === "add"} overview=${overview} onClose=${() => setPicking("")} />`}`;
}
