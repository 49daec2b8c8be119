import { clock, count, day, duration, html, keyName, number, percent, svg } from "./dom.js";

const ENDINGS = { adopted: "adopted as normal", accepted: "accepted as normal" };

export function openCard(incident) {
  return html(
    "article",
    { "data-id": incident.id, class: `card ${incident.severity}` },
    html(
      "header",
      {},
      html("h3", {}, keyName(incident)),
      badges(incident),
      html("span", { class: "when" }, when(incident)),
    ),
    explanation(incident),
  );
}

export function resolvedRow(incident) {
  const summary = html(
    "summary",
    {},
    html("b", {}, keyName(incident)),
    html(
      "span",
      { class: "what" },
      incident.kind === "silence"
        ? "silent"
        : telling(incident)
            .map((cause) => cause.feature)
            .join(", "),
    ),
    html("span", { class: `badge ${incident.resolution}` }, ENDINGS[incident.resolution] ?? incident.resolution),
    html("span", { class: "when" }, when(incident)),
  );
  return html("details", { "data-id": incident.id }, summary, explanation(incident));
}

const outside = ({ observed, low, high }) => !(low <= observed && observed <= high);
// Findings that a value and its range do not show.
const WORDED = ["jumped", "shifted up", "shifted down", "noisier", "steadier", "frozen", "missing"];
const worded = ({ finding }) => WORDED.includes(finding);
const atFault = (cause) => outside(cause) || worded(cause);

// The features at fault. If none is, only their pattern is strange: show the most responsible.
function telling({ causes }) {
  return causes.some(atFault) ? causes.filter(atFault) : causes.slice(0, 3);
}

function badges({ severity, muted }) {
  return [html("span", { class: `badge ${severity}` }, severity), muted && html("span", { class: "badge" }, "muted")];
}

function when({ started, latest }) {
  if (started === null) return "";
  const date = day(started) === day(Date.now() / 1000) ? "" : `${day(started)} `;
  return `from ${date}${clock(started)}, ${duration((latest ?? started) - started)}`;
}

function explanation(incident) {
  if (incident.kind === "silence") return html("p", { class: "note" }, "This key stopped reporting.");
  const causes = telling(incident);
  const { routine, similar, alarms, records, peak, source, offset, id } = incident;
  const related = causes.filter((cause) => cause.relationship).map((cause) => cause.feature);
  return [
    html("p", { class: "note" }, `${count(alarms)} of ${count(records)} records alarmed, peak score ${number(peak)}`),
    html("table", {}, causes.map(causeRow)),
    related.length > 0 &&
      html(
        "p",
        { class: "note" },
        `Within the usual range, but out of step with the other features: ${related.join(", ")}`,
      ),
    !causes.some(atFault) &&
      html("p", { class: "note" }, "Each feature is within its usual range. Their pattern is not."),
    routine ? html("p", { class: "note" }, `Familiar: ${routine}.`) : false,
    ...similar.slice(0, 2).map(lookAlike),
    html("footer", {}, html("code", { title: "The id for mahalo label" }, id), html("span", {}, `${source}@${offset}`)),
  ];
}

function lookAlike({ label, key, started, similarity }) {
  const where = [key, started !== null && day(started), `${percent(similarity)} alike`].filter(Boolean).join(", ");
  return html("p", { class: "alike" }, "Looks like ", html("q", {}, label), html("span", {}, ` ${where}`));
}

function causeRow(cause) {
  const { feature, observed, low, high, relationship } = cause;
  // Enough digits to tell the ends of a narrow range apart.
  const digits = Math.min(Math.max(Math.ceil(Math.log10(Math.abs(high) / (high - low))) + 1 || 0, 3), 12);
  const expected = `expected ${number(low, digits)} to ${number(high, digits)}`;
  return html(
    "tr",
    { class: relationship ? "related" : atFault(cause) ? "outside" : "" },
    html("th", { scope: "row" }, feature),
    html("td", { class: "observed" }, number(observed, digits)),
    html("td", { class: "band" }, band(observed, low, high)),
    html("td", { class: "note" }, worded(cause) ? `${cause.finding}; ${expected}` : expected),
  );
}

// The expected range as a bar, and the observed value as a dot on the same axis.
function band(observed, low, high) {
  const [from, to] = [Math.min(observed, low), Math.max(observed, high)];
  const at = (value) => 6 + (88 * (value - from)) / (to - from) || 50;
  return svg(
    "svg",
    { width: "100%", height: 14, "aria-hidden": true },
    svg("line", { x1: 0, x2: "100%", y1: 7, y2: 7 }),
    svg("rect", { x: `${at(low) - 1}%`, width: `${at(high) - at(low) + 2}%`, y: 2, height: 10, rx: 3 }),
    svg("circle", { cx: `${at(observed)}%`, cy: 7, r: 4 }),
  );
}
