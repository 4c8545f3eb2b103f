// Bars over time, from the nodes' counts.

import { href } from "./api.js";
import { h } from "./dom.js";
import { between } from "./filters.js";
import { card } from "./parts.js";
import { compact, duration, minute, number, sum } from "./words.js";

const FATES = {
  admitted: "busy", superseded: "calm", duplicate: "plain", skipped: "teal", dropped: "warn",
  cancelled_waiting: "brown", expired: "pink", abandoned: "olive",
};
const OUTCOMES = { succeeded: "good", failed: "bad", cancelled: "plain" };

/** The least round number at or above `value` whose half is whole. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= Math.max(value, 2));
}

function timeCeiling(ms) {
  const unit = [86_400_000, 3_600_000, 60_000, 1000].find((size) => ms > size * 0.8) ?? 1;
  return ms <= unit ? Math.max(unit, 2) : unit * ceiling(ms / unit);
}

function column(trends, { series, tell, open }, at, top) {
  let base = 100;
  const bars = series.filter(({ values }) => values[at] > 0).map(({ tone, values }) => {
    const height = Math.max((100 * values[at]) / top, 1);
    base -= height;
    return h(`rect.${tone}`, { x: at + 0.1, width: 0.8, y: base, height });
  });
  const from = trends.from + at * trends.interval_ms;
  const onclick = open && bars.length ? () => open(between(from, from + trends.interval_ms)) : null;
  return h("g", { class: onclick && "opens", onclick }, h("title", [minute(from), ...tell(at)].join("\n")),
    h("rect.slot", { x: at, width: 1, y: 0, height: 100 }), bars);
}

function chart(title, trends, figure) {
  const { series, legend, blank, format = compact, roundUp = ceiling } = figure;
  const intervals = [...Array(trends.length).keys()];
  const highest = Math.max(0, ...intervals.map((at) => sum(series.map(({ values }) => values[at]))));
  const top = roundUp(highest);
  return card(title, trends.length > 0 && `per ${duration(trends.interval_ms)}`,
    h("div.chart",
      h("div.scale", [top, top / 2, 0].map((mark) => h("span", highest ? mark && format(mark) : ""))),
      h("div.plot",
        h("svg", { viewBox: `0 0 ${trends.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": title },
          intervals.map((at) => column(trends, figure, at, top))),
        !legend.length && h("p", `${blank} ${trends.window}`)),
      h("div.times", h("span", minute(trends.from)), h("span", "now"))),
    h("div.legend", legend.map(([tone, label, total]) => h("span", h(`i.${tone}`), `${label} `, h("b", total)))));
}

function stacked(title, trends, tones, more) {
  const series = Object.entries(tones).filter(([measure]) => trends.total(measure)).map(([measure, tone]) =>
    ({ label: measure.replace("_waiting", ""), tone, values: trends.values(measure) }));
  const legend = series.map(({ tone, label, values }) => [tone, label, number(sum(values))]);
  const tell = (at) => series.map(({ label, values }) => `${label}: ${number(values[at])}`);
  return chart(title, trends, { series, legend, tell, ...more });
}

function waits(trends) {
  const [admitted, waited] = [trends.values("admitted"), trends.values("waited_ms")];
  const longest = trends.values("longest_wait_ms", null, (each) => Math.max(...each));
  const means = admitted.map((count, at) => (count ? (waited[at] ?? 0) / count : 0));
  const series = [
    { tone: "warn", values: means },
    { tone: "faint", values: longest.map((most, at) => most - means[at]) },
  ];
  const legend = admitted.length
    ? [["warn", "mean", duration(sum(waited) / sum(admitted))], ["faint", "longest", duration(Math.max(0, ...longest))]]
    : [];
  const tell = (at) => (admitted[at] ? [`mean: ${duration(means[at])}`, `longest: ${duration(longest[at] ?? 0)}`] : []);
  return chart("Wait before admission", trends, { series, legend, tell, format: duration, roundUp: timeCeiling, blank: "No admission" });
}

export function charts(trends) {
  const open = (times) => { location.hash = href("runs", { workflow: trends.workflow, ...times }); };
  return h("div.columns.three",
    stacked("Starts by fate", trends, FATES, { blank: "No start was settled" }),
    stacked("Outcomes", trends, OUTCOMES, { blank: "No run has ended", open }),
    waits(trends));
}

export function sparkline(values) {
  const top = Math.max(1, ...values);
  return h("svg.spark", { viewBox: `0 0 ${values.length} 20`, preserveAspectRatio: "none", "aria-hidden": "true" },
    values.map((count, at) => {
      const height = Math.max(1, (20 * count) / top);
      return count > 0 && h("rect.busy", { x: at, width: 1, y: 20 - height, height });
    }));
}
