import { get, href } from "../api.js";
import { charts, sparkline } from "../charts.js";
import { h } from "../dom.js";
import { errorsTable, keysTable, notesTable, pauseNotices, tile, workerNotice } from "../lists.js";
import { card, count, empty, heading, link, table, workflowLink } from "../parts.js";
import { chips, tally } from "../route.js";
import { spanOf, spanTabs, trendsOf } from "../trends.js";
import { number } from "../words.js";

function tiles(counts, { total, window, since }) {
  const counting = (label, figure, tone, page, query) => tile(label, number(figure), figure ? tone : "idle", href(page, query));
  const runs = (label, state, tone) => counting(label, tally(counts, { kind: "runs", state }), tone, "runs", { status: state });
  return h("div.tiles",
    counting("Waiting", tally(counts, { kind: "waiting" }), "warn", "waiting"),
    runs("Ready for a worker", "ready", "busy"),
    runs("Running", "running", "busy"),
    runs("Sleeping", "sleeping", "calm"),
    runs("Parked", "parked", "warn"),
    counting(`Failures ${window}`, total("failed"), "bad", "runs", { status: "failed", since }));
}

function workflows(app, state, trends) {
  // Starts of a workflow that is no longer declared can still wait.
  const names = new Set([...app.workflows.map(({ name }) => name), ...state.counts.flatMap((each) => each.workflow ?? [])]);
  const all = [...names].map((name) => app.workflows.find((each) => each.name === name) ?? { name, route: [] });
  const ended = (status) => ({ name }) => count(trends.total(status, name), "runs", { workflow: name, status, since: trends.since });
  return card("Workflows", `Successes and failures ${trends.window}`, table([
    ["Workflow", ({ name }) => h("b", workflowLink(name))],
    ["Route, and who waits where", (workflow) => chips(workflow, state)],
    ["Admissions", ({ name }) => sparkline(trends.values("admitted", name))],
    ["Live", ({ name }) => count(tally(state.counts, { kind: "runs", workflow: name }), "runs", { workflow: name, status: "live" }), "figure"],
    ["Successes", ended("succeeded"), "figure"],
    ["Failures", ended("failed"), "figure"],
  ], all, ({ name }) => name, empty("This app has no workflow", "Declare one with ", h("code", "@app.workflow"), ".")));
}

/** The cards of what needs a look, in one workflow or in all. */
export async function troubles(view, workflow) {
  const query = { workflow, since: spanOf(view) };
  const [errors, keys, { notes }] = await Promise.all([
    get("list", { kind: "errors", limit: 5, ...query }), get("list", { kind: "keys", limit: 6, workflow }), get("activity", { workflow })]);
  return h("div.columns",
    h("div.stack",
      card("Failures", link("failures", query, "All failures"), errorsTable(view, errors.items, query, empty("No run has failed lately"))),
      card("Latest events", "Since the console started", notesTable(notes))),
    h("div.stack", card("Busiest keys", link("keys", { workflow }, "All keys"), keysTable(keys.items, { brief: true }))));
}

export async function overview(view) {
  const [state, members, trends, cards] = await Promise.all([get("counts"), view.members, trendsOf(view), troubles(view)]);
  return [
    heading("Overview", null, spanTabs(view)),
    h("div.stack", workerNotice(members, state.counts, view.app.workflows), pauseNotices(state.pauses)),
    tiles(state.counts, trends),
    charts(trends),
    workflows(view.app, state, trends),
    cards,
  ];
}
