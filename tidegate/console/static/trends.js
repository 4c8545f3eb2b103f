// The nodes' counts over the last hour or day.

import { get } from "./api.js";
import { tabs } from "./filters.js";
import { now, sum } from "./words.js";

const HOUR_MS = 3_600_000;
const SPANS = { "1h": ["hour", HOUR_MS], "1d": ["day", 24 * HOUR_MS] };

export const spanTabs = (view) => tabs(view, "span", [["", "Last hour"], ["1d", "Last day"]]);
export const spanOf = ({ query }) => (query.span === "1d" ? "1d" : "1h");

export async function trendsOf(view, workflow) {
  const since = spanOf(view);
  const [unit, span_ms] = SPANS[since];
  const { items } = await get("list", { kind: "trends", since, workflow });
  const { from, interval_ms, values: { length } } = items[0] ?? { from: now() - span_ms, values: [] };
  /** A measure's values, of one workflow or of all. Empty if it has none. */
  function values(measure, name, combine = sum) {
    const found = items.filter((each) => each.measure === measure && (!name || each.workflow === name));
    return found[0]?.values.map((_, at) => combine(found.map((each) => each.values[at]))) ?? [];
  }
  const total = (measure, name) => sum(values(measure, name));
  return { since, workflow, window: `in the last ${unit}`, from, interval_ms, length, values, total };
}
