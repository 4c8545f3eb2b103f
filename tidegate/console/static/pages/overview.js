import { get, href } from "../api.js";
import { charts, sparkline } from "../charts.js";
import { h } from "../dom.js";
import { keysTable, notesTable, pauseNotice, workerNotice } from "../lists.js";
import { card, count, empty, heading, link, table, workflowLink } from "../parts.js";
import { chips, tally } from "../route.js";
import { duration, now, number, sum } from "../words.js";

export const windowOf = (activity) => {
  const age = now() - activity.since;
  const unit = age < 60_000 ? 1000 : 60_000;
  return `in ${duration(Math.round(age / unit) * unit)}${activity.partial.length ? ", undercounted" : ""}`;
};

const tile = (label, figure, tone, page, status) =>
  h(`a.tile.${figure ? tone : "idle"}`, { href: href(page, { status }) }, h("span", label), h("b", number(figure)));

function tiles(counts, activity) {
  const runs = (state) => tally(counts, { kind: "runs", state });
  const seen = (name) => sum(activity.counts[name] ?? []);
  return h("div.tiles",
    tile("Waiting", tally(counts, { kind: "waiting" }), "warn", "waiting"),
    tile("Ready for a worker", runs("ready"), "busy", "runs", "ready"),
    tile("Running", runs("running"), "busy", "runs", "running"),
    tile("Sleeping", runs("sleeping"), "calm", "runs", "sleeping"),
    tile("Parked", runs("parked"), "warn", "runs", "parked"),
    tile(`Failed ${windowOf(activity)}`, seen("failed"), "bad", "runs", "failed"));
}

function workflows(app, state, activity) {
  // Starts of a workflow that is no longer declared can still wait.
  const names = new Set([...app.workflows.map(({ name }) => name), ...state.counts.flatMap((each) => each.workflow ?? [])]);
  const all = [...names].map((name) => app.workflows.find((each) => each.name === name) ?? { name, route: [] });
  const ended = (status) => ({ name }) => count(activity.totals[name]?.[status], "runs", { workflow: name, status });
  return card("Workflows", `Succeeded and failed ${windowOf(activity)}`, table([
    ["Workflow", ({ name }) => h("b", workflowLink(name))],
    ["Route, and who waits where", (workflow) => chips(workflow, state)],
    ["Admissions", ({ name }) => sparkline(activity.admitted[name])],
    ["Live", ({ name }) => count(tally(state.counts, { kind: "runs", workflow: name }), "runs", { workflow: name, status: "live" }), "figure"],
    ["Succeeded", ended("succeeded"), "figure"],
    ["Failed", ended("failed"), "figure"],
  ], all, ({ name }) => name, empty("This app has no workflow", "Declare one with ", h("code", "@app.workflow"), ".")));
}

/** The nodes' answers, then the activity. Its charts need no node, so they show even if none answers. */
export async function withActivity(workflow, questions) {
  const answers = await Promise.all(questions).catch((error) => error);
  const activity = await get("activity", { workflow });
  if (answers instanceof Error) throw Object.assign(answers, { remainder: charts(activity) });
  return [...answers, activity];
}

export async function overview(view) {
  const [state, keys, members, activity] = await withActivity(null,
    [get("counts"), get("list", { kind: "keys", limit: 6 }), view.members]);
  return [
    heading("Overview"),
    h("div.stack", workerNotice(members, state.counts), state.pauses.map(pauseNotice)),
    tiles(state.counts, activity),
    charts(activity),
    workflows(view.app, state, activity),
    h("div.columns",
      card("Busiest keys", link("keys", {}, "All keys"), keysTable(keys.items, { brief: true })),
      card("Latest events", null, notesTable(activity.notes.slice(0, 6)))),
  ];
}
