import { pause } from "../actions.js";
import { get } from "../api.js";
import { charts } from "../charts.js";
import { h } from "../dom.js";
import { keysTable, notesTable, pauseNotice, runsTable, workerNotice } from "../lists.js";
import { card, empty, emptyPage, heading, link } from "../parts.js";
import { route } from "../route.js";
import { windowOf, withActivity } from "./overview.js";

export async function workflow(view) {
  const { name = "" } = view.query;
  const own = { workflow: name };
  const declared = view.app.workflows.find((each) => each.name === name);
  if (!declared) {
    return [heading(name), card(null, null, empty("This app does not declare it",
      "It may still have ", link("waiting", own, "waiting starts"), " or ", link("runs", own, "runs"), "."))];
  }
  const [state, keys, runs, members, activity] = await withActivity(name, [
    get("counts"), get("list", { kind: "keys", limit: 6, ...own }),
    get("list", { kind: "runs", limit: 10, ...own }), view.members]);
  const isOwn = (each) => each.workflow === name;
  const pauses = state.pauses.filter(isOwn);
  const about = Object.entries(declared.facts).map(([label, fact]) => h("span.fact", `${label} `, h("b", fact)));
  return [
    heading(name, about, pauses.every((held) => held.tenant) && pause(name)),
    h("div.stack", workerNotice(members, state.counts.filter(isOwn)), pauses.map(pauseNotice)),
    route(declared, state, activity.totals[name] ?? {}, windowOf(activity)),
    charts(activity),
    h("div.columns",
      card("Busiest keys", link("keys", own, "All keys"), keysTable(keys.items, { brief: true })),
      card("Latest events", null, notesTable(activity.notes.slice(0, 6)))),
    card("Latest runs", link("runs", own, "All runs"), runsTable(view, runs.items,
      emptyPage(runs, "No runs yet", "Ask for one with ", h("code", `tidegate start APP ${name} '{…}'`), "."))),
  ];
}
