// A workflow's way through its controls, with how many starts are at each.

import { href } from "./api.js";
import { h } from "./dom.js";
import { controlName, counted, number, sentence, sum } from "./words.js";

const TURNED_AWAY = { debounce: "superseded", idempotency_key: "duplicate", rate_limit: "dropped", singleton: "skipped" };
const ORDER = ["id", "cancel_on", "delay", "debounce", "idempotency_key", "batch", "rate_limit", "pause", "singleton"];

/** The total of the nodes' counts that have all these fields. */
export const tally = (counts, fields) =>
  sum(counts.filter((each) => Object.entries(fields).every(([name, wanted]) => each[name] === wanted)).map((each) => each.count));

/** The declared stages, and any other at which starts wait, such as a delay or a removed control. */
function stagesOf(workflow, { counts, pauses }) {
  const own = counts.filter((each) => each.kind === "waiting" && each.workflow === workflow.name);
  const paused = pauses.some((each) => each.workflow === workflow.name);
  const controls = new Set([...workflow.route, ...own].map((each) => each.control).concat(paused ? ["pause"] : []));
  const place = (control) => (ORDER.includes(control) ? ORDER.indexOf(control) : ORDER.length);
  return [...controls].sort((one, other) => place(one) - place(other)).map((control) => ({
    control,
    rules: workflow.route.find((stage) => stage.control === control)?.rules ?? [],
    waiting: tally(own, { control }),
  }));
}

export function chips(workflow, state) {
  const stages = stagesOf(workflow, state).map(({ control, waiting }) =>
    h(`a.chip${waiting ? ".warn" : ""}`, { href: href("waiting", { workflow: workflow.name, status: control }) },
      controlName(control), waiting > 0 && h("b", number(waiting))));
  return h("div.chips", stages.length ? stages : h("span.quiet", "no controls"));
}

function rule({ text, key, pool, name }, counts) {
  const used = name && tally(counts, { kind: "permits", control: name });
  const overrides = name && tally(counts, { kind: "overrides", control: name });
  return h("li", text, key && [" per ", h("code", key)], pool && [" in pool ", h("code", pool)],
    used > 0 && h("div.quiet", `${number(used)} in use${key ? " over all keys" : ""}`),
    overrides > 0 && h("div.quiet", counted(overrides, "override")));
}

const box = (tone, address, title, figure, unit, lines) =>
  h(`a.stage.${tone}`, { href: address }, h("h3", title), h("p", h("b", number(figure)), ` ${unit}`), h("ul", lines));

export function route(workflow, state, { total, window, since }) {
  const { name } = workflow;
  const stages = stagesOf(workflow, state).map(({ control, rules, waiting }) => {
    const evicts = control === "singleton" && !total("skipped") && !workflow.route.some((each) => each.control === "debounce");
    const fate = evicts ? "superseded" : TURNED_AWAY[control];
    return box(waiting ? "warn" : "idle", href("waiting", { workflow: name, status: control }),
      sentence(controlName(control)), waiting, "waiting",
      [rules.map((each) => rule(each, state.counts)), total(fate) > 0 && h("li.quiet", `${number(total(fate))} ${fate} ${window}`)]);
  });
  const runs = { kind: "runs", workflow: name };
  const live = tally(state.counts, runs);
  const states = ["ready", "running", "sleeping", "parked"].map((each) => [tally(state.counts, { ...runs, state: each }), each]);
  const ends = ["succeeded", "failed", "cancelled"].map((each) => [total(each), each]);
  const lines = (pairs) => pairs.map(([figure, label]) =>
    figure > 0 && h("li", `${number(figure)} ${label === "ready" ? "ready for a worker" : label}`));
  return h("div.route", stages,
    box(live ? "busy" : "idle", href("runs", { workflow: name, status: "live" }), "Runs", live, "live", lines(states)),
    box("idle", href("runs", { workflow: name, since }), "Ended", sum(ends.map(([figure]) => figure)), window, lines(ends)));
}
