// The controls that choose what a screen shows.

import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

/** @typedef {[value: string, label: string][]} Options */

/** A few choices side by side. @param {{label: string, options: Options, value: string, onChange: (value: string) => void}} props */
export const Segments = ({ label, options, value, onChange }) => html`
  <div class="segments" role="group" aria-label=${label}>
    ${options.map(
      ([own, text]) => html`<button aria-pressed=${own === value} onClick=${() => onChange(own)}>${text}</button>`,
    )}
  </div>`;

/** @param {{label: string, options: Options, value: string, onChange: (value: string) => void}} props */
export const Select = ({ label, options, value, onChange }) => html`
  <label class="field">
    <span>${label}</span>
    <div class="select">
    <select aria-label=${label} value=${value} onChange=${(/** @type {Event} */ event) => onChange(valueIn(event))}>
      ${options.map(([own, text]) => html`<option key=${own} value=${own}>${text}</option>`)}
    </select>
    <${Icon} name="next" />
    </div>
  </label>`;

/** @param {{label: string, value: string, onChange: (value: string) => void, placeholder?: string, type?: string}} props */
export const TextField = ({ label, value, onChange, placeholder, type = "search" }) => html`
  <label class="field">
    <span>${label}</span>
    <input type=${type} value=${value} placeholder=${placeholder} autocapitalize="off" autocomplete="off"
      spellcheck=${false} onInput=${(/** @type {Event} */ event) => onChange(valueIn(event))} />
  </label>`;

/** @param {Event} event */
const valueIn = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;
