// A run from its start's sending to its end: the wait, each step, and what it waits for now.

import { inform, opening } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { failure } from "./failures.js";
import { card, quiet, value } from "./parts.js";
import { clock, counted, duration, now, relative } from "./words.js";

const WORK = ["step", "undo", "emit", "now"];
const KINDS = { retry: "last back-off", result: "child's result" };

const keyOf = (span) => `${span.kind} ${span.name}`;

/** A wait of several rounds, such as for a budget, has several records, and is one span. */
function merged(spans) {
  const found = new Map();
  for (const span of spans) {
    const from = Math.min(span.from, found.get(keyOf(span))?.from ?? Infinity);
    found.set(keyOf(span), { ...span, from });
  }
  return [...found.values()].sort((one, other) => one.from - other.from);
}

function callsOf(run, end) {
  const toneOf = (step) => (step.kind === "retry" ? "warn" : step.error ? "bad" : WORK.includes(step.kind) ? "good" : "calm");
  return merged([
    ...run.steps.map((step) => ({ ...step, from: step.started_at, to: step.started_at + step.took_ms, tone: toneOf(step) })),
    ...run.cut_short.map((wait) => ({ ...wait, from: wait.started_at, to: wait.at, tone: "plain", cut: true })),
    ...run.waits.map((wait) => ({ ...wait, from: wait.started_at, to: end, tone: wait.error ? "warn.open" : "calm.open" })),
  ]);
}

/** The time after the last call. A step is recorded only when it ends, so one in flight has no name. */
function rest(run, calls, end) {
  const span = { kind: "", from: Math.max(run.admitted_at, ...calls.map((call) => call.to)), to: end };
  if (run.ended_at) {
    const tone = { succeeded: "good", failed: "bad" }[run.state] ?? "plain";
    return (!calls.length || end - span.from >= 1000) && { ...span, name: calls.length ? "until it ended" : "ran", tone };
  }
  const name = { ready: "waits for a worker", running: "running", parked: "parked" }[run.state];
  return name && !run.waits.length && { ...span, name, tone: run.state === "parked" ? "warn.open" : "busy.open" };
}

function spansOf(run) {
  const end = run.ended_at ?? now();
  const calls = callsOf(run, end);
  const name = run.generation > 1 ? "until restarted" : "before admission";
  // Earlier laps are gone, and may have taken months.
  const admission = run.lap === 1 && { name, kind: "", from: run.sent_at, to: run.admitted_at, tone: "warn" };
  return [admission, ...calls, rest(run, calls, end)].filter(Boolean);
}

const contents = (step) => [step.error && failure(step.error, step.traceback), step.result && value(step.result)];

const wholeButton = (run, { name }) => h("p.inset", opening("Show it whole", async () =>
  inform(name, contents(await get("step", { run_id: run.run_id, step: name })))));

function row(run, span, first, length) {
  const style = { left: `${(100 * (span.from - first)) / length}%`, width: `${(100 * (span.to - span.from)) / length}%` };
  const remarks = [span.kind !== "step" && !span.name.startsWith(`${span.kind}:`) && (KINDS[span.kind] ?? span.kind), span.attempts > 1 && counted(span.attempts, "attempt"),
    span.cut && "cut short", span.until && `due ${relative(span.until)}`].filter(Boolean);
  return h("details.span", { "data-key": keyOf(span) },
    h("summary",
      h("span.clip", { title: span.name }, span.name, " ", quiet(remarks.join(", "))),
      h("span.track", h(`span.${span.tone}`, { style })),
      h("span.figure", duration(span.to - span.from))),
    h("p.inset.quiet", `${clock(span.from)} to ${clock(span.to)}`),
    contents(span),
    (span.result?.large || span.traceback?.large) && span.at && wholeButton(run, span));
}

export function timeline(run) {
  const spans = spansOf(run);
  if (!spans.length) return null;
  const first = Math.min(...spans.map((span) => span.from));
  const length = Math.max(1, ...spans.map((span) => span.to - first));
  const aside = [run.lap > 1 && `Lap ${run.lap}. `,
    run.steps_omitted ? `${counted(run.steps_omitted, "earlier step")} not shown` : "Click a step for its result"];
  return card("Timeline", aside,
    h("div.axis", h("span"), h("span.times", [0, 0.5, 1].map((part) => h("span", part ? `+${duration(part * length)}` : clock(first))))),
    spans.map((span) => row(run, span, first, length)));
}
