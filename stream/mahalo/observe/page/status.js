import { chart, scale } from "./chart.js";
import { clock, count, fill, html, keyName, number, percent, sameKey } from "./dom.js";
import { openCard, resolvedRow } from "./incidents.js";

const part = (id) => document.getElementById(id);
const empty = (text) => html("p", { class: "empty" }, text);

function tile(name, value, note, bad = false) {
  return html(
    "div",
    { class: bad ? "card bad" : "card" },
    html("dt", {}, name),
    html("dd", {}, value),
    html("dd", { class: "note" }, note),
  );
}

// Over five seconds if records came in each of them. A stream that comes in bursts needs a minute.
function throughput(seconds, now) {
  const last = (span) => seconds.filter(({ time }) => time >= now - span && time < now);
  const span = last(5).length === 5 ? 5 : Math.min(60, now - seconds[0]?.time) || 1;
  return last(span).reduce((total, second) => total + second.records, 0) / span;
}

function tiles({ now, seconds, keys, records, alarms, open, opened, warmup_progress, lag, promised, rejects }) {
  const progress = [html("progress", { value: warmup_progress }), percent(warmup_progress)];
  const [commonest] = Object.keys(rejects).sort((a, b) => rejects[b] - rejects[a]);
  return [
    tile("Open incidents", count(open), `${count(opened)} since start`, open > 0),
    tile("Keys ready", count(keys.ready), `${count(keys.silent)} silent`),
    tile("Keys warming", count(keys.warming), keys.warming ? progress : "none waiting"),
    tile("Records a second", number(throughput(seconds, Math.floor(now))), `${count(lag)} messages behind`),
    tile("Alarms since start", percent(alarms / (records.ok || 1)), promised && `${percent(promised)} if all is well`),
    tile("Rejected", count(records.rejected), commonest ? `mostly ${commonest}` : "none so far"),
  ];
}

function leaders({ top, threshold, worst }) {
  if (!top.length) return empty("None scored in the last minute.");
  const max = scale(Math.max(top[0].score, 3 * threshold));
  const row = (stream) =>
    html(
      "tr",
      { class: worst.find(sameKey(stream))?.severity ?? "calm" },
      html("th", { scope: "row", title: keyName(stream) }, keyName(stream)),
      html("td", {}, html("progress", { value: scale(stream.score), max })),
      html("td", {}, number(stream.score)),
    );
  return html("table", {}, top.map(row));
}

function showState(kind, text) {
  part("state").className = `badge ${kind}`;
  fill(part("state"), text);
}

function show(status) {
  const { name, open, worst, recent, unhealthy, unready, conflict } = status;
  const problems = Object.values(status.problems);
  const latest = status.last_record;
  document.title = `${open ? `(${open}) ` : ""}Mahalo: ${name}`;
  if (unhealthy) showState("critical", `Unhealthy: ${unhealthy}`);
  else if (conflict) showState("critical", `Conflict: ${conflict}`);
  else if (unready) showState("warning", `Not ready: ${unready}`);
  else if (latest === null) showState("warning", "Waiting for records");
  else if (status.now - latest > 60) showState("warning", `No records since ${clock(latest)}`);
  else if (problems.length) showState("warning", "The input has a problem");
  else showState("recovered", "Watching");
  fill(part("name"), name);
  fill(part("problems"), problems.map((text) => html("p", { class: "card bad", role: "alert" }, text)));
  fill(part("tiles"), tiles(status));
  fill(part("chart"), chart(status, part("chart").clientWidth));
  fill(part("top"), leaders(status));
  const unseen = open > worst.length && empty(`And ${count(open - worst.length)} less urgent ones.`);
  fill(part("open"), open ? worst.map(openCard) : empty("None."), unseen);
  fill(part("recent"), recent.length ? recent.map(resolvedRow) : empty("None since this process started."));
}

async function refresh() {
  const status = await fetch("status.json", { signal: AbortSignal.timeout(5000) })
    .then((reply) => reply.json())
    .catch(() => null);
  setTimeout(refresh, 1000);
  document.body.classList.toggle("stale", !status);
  if (status) show(status);
  else showState("critical", "The detector does not answer");
}

refresh();
