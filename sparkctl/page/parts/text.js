// Small blocks of text that every screen uses.

import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

/** @typedef {import("preact").ComponentChildren} Children */

/** Sets the commands in one of the daemon's messages as code. @param {string} text */
export const prose = (text) =>
  text.split(/`([^`\n]+)`/).map((part, place) => (place % 2 ? html`<code>${part}</code>` : part));

/** @param {{title: string, aside?: Children, children: Children}} props */
export const Section = ({ title, aside, children }) => html`
  <section aria-label=${title}>
    <div class="section-head"><h2>${title}</h2>${aside}</div>
    ${children}
  </section>`;

/** @param {{icon: string, title: string, children: string}} props */
export const Empty = ({ icon, title, children }) => html`
  <div class="empty"><${Icon} name=${icon} /><strong>${title}</strong><p>${prose(children)}</p></div>`;

/** @param {{tone: string, icon?: string, children: Children}} props */
export const Notice = ({ tone, icon = tone, children }) => html`
  <div class="notice ${tone}"><${Icon} name=${icon} /><div>${children}</div></div>`;

/** @param {{of: Record<string, Children>}} props Each value by its label. */
export const Figures = ({ of }) => html`
  <dl class="figures">
    ${Object.entries(of).map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}
  </dl>`;

/** @param {{href: string, children: Children}} props */
export const BackLink = ({ href, children }) =>
  html`<a class="back-link" href=${href}><${Icon} name="previous" />${children}</a>`;

/** @param {{fraction: number | null, label: string}} props Null is for work of unknown length. */
export const Progress = ({ fraction, label }) => html`
  <div class="progress" role="progressbar" aria-label=${label}
    aria-valuenow=${fraction === null ? undefined : Math.round(fraction * 100)}>
    <i style=${fraction === null ? {} : { width: `${Math.min(1, fraction) * 100}%` }} />
  </div>`;
