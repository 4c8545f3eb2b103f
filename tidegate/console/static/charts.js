// Bars over time, from the console's own counts.

import { h } from "./dom.js";
import { card } from "./parts.js";
import { clock, compact, duration, number, sum } from "./words.js";

const FATES = {
  admitted: "busy", superseded: "calm", duplicate: "plain", skipped: "teal", dropped: "warn",
  cancelled: "brown", expired: "pink", abandoned: "olive", rejected: "bad",
};
const OUTCOMES = { succeeded: "good", failed: "bad", stopped: "plain" };
const PARTIAL = "The console fell behind and skipped ahead, so the counts here are too low.";

/** The least round number at or above `value` whose half is whole. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= Math.max(value, 2));
}

function timeCeiling(ms) {
  const unit = [86_400_000, 3_600_000, 60_000, 1000].find((size) => ms > size * 0.8) ?? 1;
  return ms <= unit ? Math.max(unit, 2) : unit * ceiling(ms / unit);
}

function column(activity, series, slot, top, tell) {
  let base = 100;
  const bars = series.filter(({ values }) => values[slot] > 0).map(({ tone, values }) => {
    const height = Math.max((100 * values[slot]) / top, 1);
    base -= height;
    return h(`rect.${tone}`, { x: slot + 0.1, width: 0.8, y: base, height });
  });
  const partial = activity.partial.includes(slot);
  const lines = [clock(activity.from + slot * activity.slot_ms), ...tell(slot), partial ? PARTIAL : ""];
  return h("g", h("title", lines.join("\n").trim()),
    h(`rect.${partial ? "partial" : "slot"}`, { x: slot, width: 1, y: 0, height: 100 }), bars);
}

function chart(title, activity, { series, legend, tell, blank, format = compact, roundUp = ceiling }) {
  const slots = [...Array(activity.slots).keys()];
  const highest = Math.max(...slots.map((slot) => sum(series.map(({ values }) => values[slot]))));
  const top = roundUp(highest);
  const keys = legend.map(([tone, label, figure]) => h("span", h(`i.${tone}`), `${label} `, h("b", figure)));
  return card(title, `per ${duration(activity.slot_ms)}`,
    h("div.chart",
      h("div.scale", [top, top / 2, 0].map((mark) => h("span", highest ? mark && format(mark) : ""))),
      h("div.plot",
        h("svg", { viewBox: `0 0 ${activity.slots} 100`, preserveAspectRatio: "none", role: "img", "aria-label": title },
          slots.map((slot) => column(activity, series, slot, top, tell))),
        !legend.length && h("p", `${blank} since ${clock(activity.since)}`)),
      h("div.times", h("span", clock(activity.from)), h("span", "now"))),
    h("div.legend", keys, activity.partial.length > 0 && h("span", { title: PARTIAL }, h("i.partial"), "undercounted")));
}

function stacked(title, activity, tones, blank) {
  const series = Object.entries(tones).filter(([name]) => activity.counts[name]).map(([name, tone]) =>
    ({ label: name === "stopped" ? "cancelled" : name, tone, values: activity.counts[name] }));
  const legend = series.map(({ tone, label, values }) => [tone, label, number(sum(values))]);
  const tell = (slot) => series.map(({ label, values }) => `${label}: ${number(values[slot])}`);
  return chart(title, activity, { series, legend, tell, blank });
}

function waits(activity) {
  const { admitted = [], waited_ms: waited = [], longest_ms: longest = [] } = activity.counts;
  const means = admitted.map((count, slot) => (count ? waited[slot] / count : 0));
  const series = [
    { tone: "warn", values: means },
    { tone: "faint", values: longest.map((most, slot) => most - means[slot]) },
  ];
  const legend = admitted.length
    ? [["warn", "mean", duration(sum(waited) / sum(admitted))], ["faint", "longest", duration(Math.max(...longest))]]
    : [];
  const tell = (slot) => (admitted[slot] ? [`mean: ${duration(means[slot])}`, `longest: ${duration(longest[slot])}`] : []);
  return chart("Wait before admission", activity, { series, legend, tell, format: duration, roundUp: timeCeiling, blank: "No admission" });
}

export const charts = (activity) => h("div.columns.three",
  stacked("Starts by fate", activity, FATES, "No start was settled"),
  stacked("Outcomes", activity, OUTCOMES, "No run has ended"),
  waits(activity));

export function sparkline(values = []) {
  const latest = values.slice(-24);
  const top = Math.max(1, ...latest);
  return h("svg.spark", { viewBox: "0 0 24 20", preserveAspectRatio: "none", "aria-hidden": "true" },
    latest.map((count, slot) => {
      const height = count && Math.max(1, (20 * count) / top);
      return h("rect.busy", { x: slot + 0.1, width: 0.8, y: 20 - height, height });
    }));
}
