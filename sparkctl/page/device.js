// The dialog about this browser: what it may do, and signing out.

import { useState } from "preact/hooks";
import { ask } from "./lib/api.js";
import { moment } from "./lib/format.js";
import { html } from "./lib/html.js";
import { setToken } from "./lib/token.js";
import { Dialog } from "./parts/dialog.js";
import { Failure } from "./parts/loaded.js";

/** @param {{device: Api.Device, version?: string, onClose: () => void}} props */
export function DeviceDialog({ device, version, onClose }) {
  const [error, setError] = useState();
  const signOut = () => ask("DELETE /web/session").then(() => setToken(null), setError);
  return html`
    <${Dialog} title="This device" onClose=${onClose} buttons=${html`<button onClick=${signOut}>Sign out</button>`}>
      <dl class="facts">
        <dt>Name</dt><dd>${device.name} (device ${device.id})</dd>
        <dt>May</dt><dd>${device.role === "view" ? "Only look" : "Look, and change what runs"}</dd>
        <dt>Signed in</dt><dd>${moment(device.created)}</dd>
        ${version && html`<dt>Daemon</dt><dd>sparkctl ${version}</dd>`}
      </dl>
      <p class="muted">On the controller, <code>sparkctl web devices</code> lists and revokes every device.</p>
      ${error && html`<${Failure} error=${error} lead="You are still signed in" />`}
    <//>`;
}
