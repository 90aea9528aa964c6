// Puts lines with times of their own on one list of times, as the chart library wants them.

/**
 * @typedef {object} Line
 * @property {string} label
 * @property {number[][]} points Pairs of a time and a figure, oldest first.
 */

/**
 * A line has null where nothing was seen, which is drawn as a gap. Between two readings that are at most
 * `longest` seconds apart it has undefined, which is drawn through.
 * @param {Line[]} lines @param {number} longest
 * @returns {[number[], ...(number | null | undefined)[][]]}
 */
export function toColumns(lines, longest) {
  const moments = new Set();
  for (const { points } of lines) {
    points.forEach(([time], place) => {
      moments.add(time);
      // A gap needs a moment of its own when every line has it.
      if (points[place + 1]?.[0] - time > longest) moments.add(time + longest / 2);
    });
  }
  const times = [...moments].sort((a, b) => a - b);
  const columns = lines.map(({ points }) => {
    let next = 0;
    return times.map((time) => {
      if (points[next]?.[0] === time) return points[next++][1];
      return points[next]?.[0] - points[next - 1]?.[0] <= longest ? undefined : null;
    });
  });
  return [times, ...columns];
}

/** The figure that was seen nearest to a time, if there is one near enough. @param {Line} line @param {number} time @param {number} within */
export function figureAt({ points }, time, within) {
  const after = points.findIndex(([own]) => own >= time);
  const near = after < 0 ? points.slice(-1) : points.slice(Math.max(0, after - 1), after + 1);
  const [nearest] = near.sort((a, b) => Math.abs(a[0] - time) - Math.abs(b[0] - time));
  return nearest && Math.abs(nearest[0] - time) <= within ? nearest[1] : null;
}
