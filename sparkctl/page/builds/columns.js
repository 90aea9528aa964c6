// The scoreboard's columns. One that no row has anything for is left out.

import { count, duration, moment, number, size } from "../lib/format.js";

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} unit
 * @property {(row: Api.Row) => number | null | undefined} value
 * @property {(value: number, row: Api.Row) => string} show
 * @property {boolean} [lessIsBetter]
 */

/** @param {Column} column */
export const keyOf = (column) => `${column.title} ${column.unit}`;

/** @param {Api.Row} row */
export const buildOf = (row) => [row.profile, ...row.set].join(" ");

/** One for each number of requests and size of context that was measured. @param {Api.Row[]} rows @returns {Column[]} */
export function speedColumns(rows) {
  const levels = new Map(rows.flatMap((row) => row.speeds).map((one) => [`${one.context} ${one.concurrency}`, one]));
  return [...levels.values()]
    .sort((a, b) => a.context - b.context || a.concurrency - b.concurrency)
    .map(({ context, concurrency }) => ({
      title: `${concurrency} at once`,
      unit: `tokens/s${context ? ` at ${count(context)}` : ""}`,
      value: (row) =>
        row.speeds.find((one) => one.context === context && one.concurrency === concurrency)?.tokens_per_second,
      show: (value) => number(value, 1),
    }));
}

/** @param {Api.Row[]} rows @returns {Column[]} */
export function columnsOf(rows) {
  const passed = (/** @type {Api.Row} */ row) => row.checks.filter((one) => one.verdict === "ok").length;
  const contexts = new Set(rows.flatMap((row) => row.prefill.map((one) => one.context)));
  /** @type {Column[]} */
  const prefills = [...contexts]
    .sort((a, b) => a - b)
    .map((context) => ({
      title: "Prefill",
      unit: `tokens/s${context ? ` at ${count(context)}` : ""}`,
      value: (row) => row.prefill.find((one) => one.context === context)?.tokens_per_second,
      show: (value) => number(value),
    }));
  /** @type {Column[]} */
  const others = [
    { title: "KV cache", unit: "tokens", value: (row) => row.kv_tokens, show: count },
    { title: "Start", unit: "to ready", value: (row) => row.start_seconds, show: duration, lessIsBetter: true },
    { title: "Memory", unit: "least left", value: (row) => row.lowest_available, show: (bytes) => size(bytes) },
    {
      title: "Checks",
      unit: "passed",
      value: (row) => (row.checks.length ? passed(row) / row.checks.length : null),
      show: (_, row) => `${passed(row)} of ${row.checks.length}`,
    },
    { title: "Measured", unit: "", value: (row) => row.time, show: (time) => moment(time) },
  ];
  return [...speedColumns(rows), ...prefills, ...others].filter((column) =>
    rows.some((row) => column.value(row) != null),
  );
}

/** What the figures do not say: why a row failed, what it missed, and what the owner noted. @param {Api.Row} row */
export function remarksOn(row) {
  const failed = row.checks.filter((one) => one.verdict === "fail").map((one) => one.name);
  const said = [
    row.error?.split("\n").slice(0, 2).join(" "),
    failed.length > 0 && `fails ${failed.join(", ")}`,
    row.too_slow && "slower than allowed",
  ];
  return [...said, ...row.guard.map((act) => `guard on ${act}`), ...row.notes].filter(Boolean).join("; ");
}
