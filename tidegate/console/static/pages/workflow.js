import { pause } from "../actions.js";
import { get } from "../api.js";
import { charts } from "../charts.js";
import { h } from "../dom.js";
import { pauseNotices, runsTable, workerNotice } from "../lists.js";
import { card, empty, heading, link } from "../parts.js";
import { route } from "../route.js";
import { spanTabs, trendsOf } from "../trends.js";
import { troubles } from "./overview.js";

export async function workflow(view) {
  const { name = "" } = view.query;
  const own = { workflow: name };
  const declared = view.app.workflows.find((each) => each.name === name);
  if (!declared) {
    return [heading(name), card(null, null, empty("This app does not declare it",
      "It may still have ", link("waiting", own, "waiting starts"), " or ", link("runs", own, "runs"), "."))];
  }
  const [state, runs, members, trends, cards] = await Promise.all([
    get("counts"), get("list", { kind: "runs", limit: 10, ...own }), view.members, trendsOf(view, name), troubles(view, name)]);
  const isOwn = (each) => each.workflow === name;
  const pauses = state.pauses.filter(isOwn);
  const about = Object.entries(declared.facts).map(([label, fact]) => h("span.fact", `${label} `, h("b", fact)));
  return [
    heading(name, about, spanTabs(view), pauses.every((held) => held.tenant) && pause(name)),
    h("div.stack", workerNotice(members, state.counts.filter(isOwn), [declared]), pauseNotices(pauses)),
    route(declared, state, trends),
    charts(trends),
    cards,
    card("Latest runs", link("runs", own, "All runs"), runsTable(view, runs.items,
      empty("No runs yet", "Ask for one with ", h("code", `tidegate start APP ${name} '{…}'`), "."))),
  ];
}
