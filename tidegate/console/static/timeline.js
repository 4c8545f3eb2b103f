// A run from its start's sending to its end: the wait, each step, and what it waits for now.

import { h } from "./dom.js";
import { errorText } from "./lists.js";
import { card, quiet, value } from "./parts.js";
import { clock, counted, duration, now, relative } from "./words.js";

const WORK = ["step", "undo", "emit", "now"];

function spansOf(run) {
  const end = run.ended_at ?? now();
  const steps = run.steps.map((step) => ({
    ...step, from: step.started_at, to: step.at,
    tone: step.error ? "bad" : WORK.includes(step.kind) ? "good" : "calm",
  }));
  const waits = run.waits.map((wait) => ({ ...wait, from: wait.started_at, to: end, tone: "calm.open" }));
  // A step is recorded only when it ends, so the one in flight has no name yet.
  const last = Math.max(run.admitted_at, ...steps.map((step) => step.to));
  const open = ["running", "ready"].includes(run.state) && !waits.length;
  const rest = { from: last, to: end, kind: "", name: run.state === "ready" ? "waits for a worker" : "running" };
  const tone = { succeeded: "good", failed: "bad" }[run.state] ?? "plain";
  const whole = !steps.length && run.ended_at && [{ ...rest, name: "ran", tone }];
  const admission = { name: run.generation > 1 ? "until restarted" : "before admission", kind: "", from: run.sent_at, to: run.admitted_at, tone: "warn" };
  return [admission, ...steps, ...waits, ...(open ? [{ ...rest, tone: "busy.open" }] : whole || [])];
}

function row(span, first, length, index) {
  const style = { left: `${(100 * (span.from - first)) / length}%`, width: `${(100 * (span.to - span.from)) / length}%` };
  const remarks = [span.kind !== "step" && span.kind, span.attempts > 1 && counted(span.attempts, "attempt"),
    span.until && `ends ${relative(span.until)}`].filter(Boolean);
  return h("details.span", { "data-key": `${index} ${span.name}` },
    h("summary",
      h("span.clip", { title: span.name }, span.name, " ", quiet(remarks.join(", "))),
      h("span.track", h(`span.${span.tone}`, { style })),
      h("span.figure", duration(span.to - span.from))),
    h("p.inset.quiet", `${clock(span.from)} to ${clock(span.to)}`),
    span.error && h("pre.problem", errorText(span.error)),
    span.result && value(span.result));
}

export function timeline(run) {
  const spans = spansOf(run);
  const first = Math.min(...spans.map((span) => span.from));
  const length = Math.max(1, ...spans.map((span) => span.to - first));
  return card("Timeline", run.steps_omitted ? `${counted(run.steps_omitted, "earlier step")} not shown` : "Click a step for its result",
    h("div.axis", h("span"), h("span.times", [0, 0.5, 1].map((part) => h("span", part ? `+${duration(part * length)}` : clock(first))))),
    spans.map((span, index) => row(span, first, length, index)));
}
