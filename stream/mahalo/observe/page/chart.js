import { clock, html, keyName, number, sameKey, svg } from "./dom.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [208, 38, 6, 18, 22];
const SHORTEST_RUN = 3;

// Scores run from 0 to hundreds and the threshold is near 3, so the axis is logarithmic.
export const scale = (score) => Math.log1p(Math.max(score, 0));

// A key's points in unbroken runs. A run ends where the key is away for longer than its usual gap explains.
function runs(points) {
  const gaps = points.slice(1).map((point, index) => point.time - points[index].time);
  const usual = [...gaps].sort((a, b) => a - b)[(gaps.length - 1) >> 1];
  const starts = [...points.keys()].filter((index) => !(gaps[index - 1] <= 3 * usual));
  return starts.map((start, index) => points.slice(start, starts[index + 1]));
}

// Splits each second's highest scores into lines for keys with an incident, open ones first, and the rest's highest.
function series({ seconds, threshold, worst, recent }) {
  const bySecond = seconds.map(({ time, top }) =>
    top.filter(({ score }) => score !== null).map((it) => ({ time, ...it })),
  );
  const alarms = bySecond.flat().filter(({ score }) => score > threshold);
  const incidents = [...worst, ...recent].filter(({ kind }) => kind === "anomaly");
  const lines = incidents
    .filter((incident) => incidents.find(sameKey(incident)) === incident)
    .flatMap((incident) =>
      runs(alarms.filter(sameKey(incident)))
        .map((points, index, all) => ({ points, open: !incident.resolution && index === all.length - 1 }))
        .filter(({ points, open }) => open || points.length >= SHORTEST_RUN)
        .map(({ points, open }) => ({ points, kind: open ? incident.severity : "resolved" })),
    );
  const lined = new Set(lines.flatMap(({ points }) => points));
  return { lines, rest: bySecond.flatMap((points) => points.find((point) => !lined.has(point)) ?? []) };
}

export function chart(status, width) {
  const { now, threshold } = status;
  const { rest, lines } = series(status);
  const all = [...rest, ...lines.flatMap(({ points }) => points)];
  if (!all.length) return html("p", { class: "empty" }, "No key has been scored in the last five minutes.");
  const span = [60, 120].find((span) => all.every(({ time }) => now - time <= span)) ?? 300;
  const highest = Math.max(3 * threshold, ...all.map(({ score }) => score));
  const perSecond = (width - LEFT - RIGHT) / span;
  const x = (time) => width - RIGHT - (Math.floor(now) - time) * perSecond;
  const y = (score) => HEIGHT - BOTTOM - (scale(score) / scale(highest)) * (HEIGHT - BOTTOM - TOP);
  const rule = (score, kind) => svg("line", { class: kind, x1: LEFT, x2: width, y1: y(score), y2: y(score) });
  const title = (point) => svg("title", {}, `${clock(point.time)} ${keyName(point)}: ${number(point.score)}`);

  const thickness = perSecond > 4 ? perSecond - 1 : perSecond;
  const bar = (point) => {
    const place = {
      x: x(point.time) - thickness / 2,
      width: thickness,
      y: y(point.score),
      height: y(0) - y(point.score),
    };
    return svg("rect", { "data-id": point.time, ...place }, title(point));
  };

  const labels = [];
  const line = ({ points, kind }) => {
    const path = `M${points.map((point) => `${x(point.time)} ${y(point.score)}`).join(" L")}`;
    const [last, name] = [points.at(-1), keyName(points[0]).slice(0, 24)];
    const beneath = points.filter(({ time }) => x(time) > x(last.time) - 7 * name.length);
    const [right, heights] = [Math.max(x(last.time), LEFT + 7 * name.length), beneath.map(({ score }) => y(score))];
    const free = (at) => labels.every((it) => Math.abs(it.x - at.x) > 8 * name.length || Math.abs(it.y - at.y) > 18);
    const at = [Math.min(...heights) - 6, Math.max(...heights) + 14].map((y) => ({ x: right, y })).find(free);
    if (at) labels.push(at);
    return svg(
      "g",
      { class: kind },
      title(last),
      svg("path", { d: path }),
      svg("circle", { cx: x(last.time), cy: y(last.score), r: 3 }),
      at && svg("text", { ...at, "text-anchor": "end" }, name),
    );
  };

  const levels = highest <= 1000 ? [0, 1, 3, 10, 30, 100, 300, 1000] : [0, 0.01, 0.1, 1].map((part) => part * highest);
  const step = span / (width > 500 ? 4 : 2);
  const times = [0, 1, 2, 3].map((back) => (Math.floor(now / step) - back) * step);
  return svg(
    "svg",
    { width: "100%", height: HEIGHT, role: "img", "aria-label": "The highest scores of each second" },
    levels
      .filter((level) => level <= highest)
      .flatMap((level) => [
        rule(level, "grid"),
        svg(
          "text",
          { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" },
          level < 1e4 ? number(level) : level.toExponential(0),
        ),
      ]),
    times
      .filter((time) => x(time) > LEFT + 25 && x(time) < width - 25)
      .map((time) => svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": "middle" }, clock(time))),
    svg("g", {}, rest.map(bar)),
    rule(threshold, "threshold"),
    svg("text", { x: LEFT + 4, y: y(threshold) - 5 }, "threshold"),
    // Open incidents choose their labels first, and are drawn on top.
    lines.map(line).reverse(),
  );
}
