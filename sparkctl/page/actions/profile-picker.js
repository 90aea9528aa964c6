// Lets the owner choose a profile to switch to or to add, and for how long.

import { useState } from "preact/hooks";
import { ask } from "../lib/api.js";
import { html } from "../lib/html.js";
import { usePolled } from "../lib/polling.js";
import { Select } from "../parts/controls.js";
import { Dialog } from "../parts/dialog.js";
import { Icon } from "../parts/icon.js";
import { loaded } from "../parts/loaded.js";
import { prose } from "../parts/text.js";
import { useActions } from "./actions.js";

/** @type {Record<string, {option: string, words: string, request: Partial<Api.Up>}>} */
const LEASES = {
  none: { option: "Until I change it", words: "", request: {} },
  hour: { option: "For 1 hour, then go back", words: " for 1 hour", request: { seconds: 3600 } },
  evening: { option: "For 4 hours, then go back", words: " for 4 hours", request: { seconds: 4 * 3600 } },
  idle: { option: "Until unused for 15 minutes", words: " until it is unused", request: { until_idle: 900 } },
};

/** @param {{add: boolean, overview: Api.Overview, onClose: () => void}} props */
export function ProfilePicker({ add, overview, onClose }) {
  const polled = usePolled(() => ask("GET /profiles"), 30);
  const [lease, setLease] = useState("none");
  const { propose } = useActions();

  /** @param {string} profile */
  function choose(profile) {
    const { words, request } = LEASES[lease];
    onClose();
    propose({
      label: `${add ? "Add" : "Switch to"} ${profile}${words}`,
      route: "up",
      request: { profile, add, ...request },
    });
  }
  /** @param {Api.ListedProfile} profile */
  const choice = ({ name, description, error }) => html`
    <li key=${name}>
      <button class="row" disabled=${Boolean(error)} onClick=${() => choose(name)}>
        <span class="row-text">
          <strong>${name} ${overview.layers.some((one) => one.profile === name) && html`<span class="tag">Current</span>`}</strong>
          <small>${error ? `Its file has an error: ${error}` : prose(description.split("\n")[0])}</small>
        </span>
        <${Icon} name="next" />
      </button>
    </li>`;
  /** @param {Api.Profiles} reply */
  const groups = ({ profiles }) =>
    [
      ...Map.groupBy(
        profiles.filter((one) => !one.only_a_job),
        (one) => one.shipped,
      ),
    ].map(
      ([shipped, own]) => html`
        <div><h3 class="label">${shipped ? "Shipped with sparkctl" : "Yours"}</h3>
        <ul class="rows card">${own.map(choice)}</ul></div>`,
    );
  return html`
    <${Dialog} title=${add ? "Add a profile beside what runs" : "Switch to a profile"} onClose=${onClose}>
      <${Select} label="How long" value=${lease} onChange=${setLease}
        options=${Object.entries(LEASES).map(([key, one]) => [key, one.option])} />
      ${loaded(polled, groups)}
    <//>`;
}
