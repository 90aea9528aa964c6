// The icons, on a grid of 24. Each state has a shape of its own, so none depends on its colour.

import { html } from "../lib/html.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
/** @type {Record<string, string>} */
const PATHS = {
  good: `${RING}M8 12.3l2.8 2.8L16 9.5`,
  warn: "M12 3.8 21.5 20h-19zM12 10v4.5M12 17.2v.1",
  bad: "M8.3 3h7.4L21 8.3v7.4L15.7 21H8.3L3 15.7V8.3zM9 9l6 6M15 9l-6 6",
  busy: "M21 12a9 9 0 1 1-9-9",
  idle: `${RING}M8.5 12h7`,
  unknown: `${RING}M9.6 9.7a2.5 2.5 0 1 1 3.6 2.2c-.8.4-1.2.9-1.2 1.7M12 16.6v.1`,
  now: "M3 12h4l2.5-7 5 14 2.5-7h4",
  history: "M4 4v16h16M8 15l3.5-4.5 3 2.5L20 6.5",
  builds: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  activity: "M9 6h11M9 12h11M9 18h11M4.5 6h.1M4.5 12h.1M4.5 18h.1",
  switch: "M4 8h15l-4-4M20 16H5l4 4",
  add: "M12 5v14M5 12h14",
  back: "M9 5 4 10l5 5M4 10h11a4.5 4.5 0 0 1 0 9h-3",
  restart: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 3.5v5h-5",
  rollback: "M4 12a8 8 0 1 0 2.6-5.9L4 8.5M4 3.5v5h5M12 8.5V12l2.5 2",
  pause: "M9 5v14M15 5v14",
  start: "M7 4.5v15L19 12z",
  stop: "M6 6h12v12H6z",
  close: "M6 6l12 12M18 6 6 18",
  next: "m9 5 7 7-7 7",
  previous: "m15 5-7 7 7 7",
  down: "M12 5v14M6 13l6 6 6-6",
  up: "M12 19V5M6 11l6-6 6 6",
  clock: `${RING}M12 7v5l3 2`,
  device: "M8 3h8a2 2 0 0 1 2 2v14a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2zM11 17.5h2",
};

/** @param {{name: string}} props */
export const Icon = ({ name }) =>
  html`<svg class="icon icon-${name}" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
