// Words figures and times. What was not seen is a dash, and never a zero.

import { now } from "./clock.js";

/** @typedef {number | null | undefined} Figure */

export const GIB = 2 ** 30;
export const UNSEEN = "–";

/** @param {Figure} value */
export const number = (value, digits = 0, unit = "") =>
  value == null
    ? UNSEEN
    : value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }) + unit;

/** @param {Figure} bytes */
export const size = (bytes, digits = 1) => number(bytes && bytes / GIB, digits, "\u00a0GiB");

/** @param {Figure} ratio */
export const percent = (ratio) => number(ratio && ratio * 100, 0, "%");

/** As in 3.51M. @param {Figure} value */
export const count = (value) =>
  value == null ? UNSEEN : value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} amount @param {string} noun */
export const plural = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** In its two largest units. @param {Figure} seconds */
export function duration(seconds) {
  if (seconds == null) return UNSEEN;
  const whole = Math.max(0, Math.round(seconds));
  const amounts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const first = amounts.findIndex(Boolean);
  const parts = ["d", "h", "min", "s"].map((unit, place) => amounts[place] && `${amounts[place]}\u00a0${unit}`);
  return first < 0
    ? "0\u00a0s"
    : parts
        .slice(first, first + 2)
        .filter(Boolean)
        .join(" ");
}

/** For an estimate or an age, where seconds beside minutes would claim too much. @param {number} seconds */
export const roughly = (seconds) => duration(seconds < 60 ? Math.max(1, seconds) : Math.round(seconds / 60) * 60);

/** @param {number} time */
export const ago = (time) => `${roughly(now() - time)} ago`;

/** @param {Intl.DateTimeFormatOptions} options */
function formatter(options) {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (/** @type {number} */ time) => format.format(time * 1000);
}

export const day = formatter({ month: "short", day: "numeric" });
export const minute = formatter({ hour: "2-digit", minute: "2-digit" });
export const second = formatter({ hour: "2-digit", minute: "2-digit", second: "2-digit" });

/** With the date unless it is today. @param {number} time */
export const moment = (time, clock = minute) =>
  Math.abs(time - now()) < 86400 && day(time) === day(now()) ? clock(time) : `${day(time)}, ${clock(time)}`;

/** Only for text that begins with a word, since a name keeps its case. @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Joins the parts that are there. @param {unknown[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
