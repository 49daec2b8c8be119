import { clock, count, html, number, svg } from "./dom.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [200, 38, 12, 22];

// Scores run from 0 to hundreds and the threshold is near 3, so the axis is logarithmic.
export const scale = (score) => Math.log1p(Math.max(score, 0));

export function chart({ now, seconds, threshold }, width) {
  const scored = seconds.filter((second) => second.peak !== null);
  if (!scored.length) return html("p", { class: "empty" }, "No key has been scored in the last ten minutes.");
  const span = [60, 120, 300].find((span) => now - scored[0].time <= span) ?? 600;
  const highest = Math.max(3 * threshold, ...scored.map((second) => second.peak));
  const x = (time) => width - ((now - time) / span) * (width - LEFT);
  const y = (score) => HEIGHT - BOTTOM - (scale(score) / scale(highest)) * (HEIGHT - BOTTOM - TOP);
  const rule = (score, kind) => svg("line", { class: kind, x1: LEFT, x2: width, y1: y(score), y2: y(score) });

  const levels = highest <= 1000 ? [0, 1, 3, 10, 30, 100, 300, 1000] : [0, 0.01, 0.1, 1].map((part) => part * highest);
  const step = span / (width > 500 ? 5 : 2);
  const times = [0, 1, 2, 3, 4].map((back) => (Math.floor(now / step) - back) * step);
  const bar = (width - LEFT) / span;
  const bars = scored.map(({ time, peak, key, alarms, records }) =>
    svg(
      "rect",
      {
        "data-id": time, class: peak > threshold ? "alarm" : "calm",
        x: x(time), width: bar > 4 ? bar - 1 : bar, y: y(peak), height: y(0) - y(peak),
      },
      svg("title", {}, `${clock(time)}  ${key}\nscore ${number(peak)}, ${count(alarms)} of ${count(records)} records alarmed`),
    ),
  );
  return svg(
    "svg",
    { width: "100%", height: HEIGHT, role: "img", "aria-label": "The highest score in each second" },
    levels.filter((level) => level <= highest).flatMap((level) => [
      rule(level, "grid"),
      svg("text", { x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, level < 1e4 ? number(level) : level.toExponential(0)),
    ]),
    times.filter((time) => x(time) > LEFT + 25 && x(time) < width - 25).map((time) =>
      svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": "middle" }, clock(time)),
    ),
    svg("g", {}, bars),
    rule(threshold, "threshold"),
    svg("text", { class: "threshold", x: LEFT + 6, y: y(threshold) - 6 }, `threshold ${number(threshold)}`),
  );
}
