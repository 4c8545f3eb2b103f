import { href } from "../api.js";
import { h } from "../dom.js";
import { codeNotice, unserved, withBodies, workerNotice } from "../lists.js";
import { badge, below, card, code, count, empty, heading, meter, none, table } from "../parts.js";
import { counted, number, sum } from "../words.js";

const LONG_LAG = 1000;

const lagOf = (node) => sum(Object.values(node.lag));

export function health(app, members) {
  const pill = (tone, text) => h(`a.health.${tone}`, { href: href("cluster") }, h("i"), text);
  if (!members) return pill("bad", "Kafka is away");
  const { nodes, workers } = members;
  if (!nodes.length) return pill("bad", "No node");
  const idle = unserved(members, withBodies(app.workflows));
  if (idle.length) return pill("warn", workers.length ? `No worker for ${counted(idle.length, "workflow")}` : "No worker");
  const tone = nodes.some((node) => node.restoring.length || lagOf(node) >= LONG_LAG) ? "warn" : "good";
  return pill(tone, `${counted(nodes.length, "node")} · ${counted(workers.length, "worker")} · lag ${number(sum(nodes.map(lagOf)))}`);
}

/** [0, 1, 2, 5] is "0–2, 5". */
function ranges(numbers) {
  const runs = [];
  for (const each of numbers.toSorted((one, other) => one - other)) {
    if (runs.at(-1)?.[1] === each - 1) runs.at(-1)[1] = each;
    else runs.push([each, each]);
  }
  return runs.length ? runs.map(([low, high]) => (low === high ? low : `${low}–${high}`)).join(", ") : none();
}

function lagTable(nodes) {
  const topics = [...new Set(nodes.flatMap((node) => Object.keys(node.lag)))].sort()
    .map((topic) => ({ topic, lag: sum(nodes.map((node) => node.lag[topic])) }));
  const most = Math.max(LONG_LAG, ...topics.map(({ lag }) => lag));
  return table([
    ["Topic", ({ topic }) => code(topic)],
    ["Unread", ({ lag }) => [count(lag), meter(lag, most, "warn")], "figure"],
  ], topics, ({ topic }) => topic, empty("Not known yet", "A node reports it once it has partitions."));
}

export async function cluster({ app, members: heard }) {
  const members = await heard;
  const { nodes, workers } = members;
  const start = (role) => ["Start one with ", h("code", `tidegate ${role} APP`), "."];
  const state = (node) => (node.restoring.length ? badge("restoring") : node.partitions.length ? badge("running", "good") : badge(node.warming ? "warming up" : "idle"));
  return [
    heading("Nodes and workers", "Those heard from in the last seconds."),
    h("div.stack", codeNotice(app, members), workerNotice(members, [], app.workflows)),
    card("Nodes", null, table([
      ["Node", (node) => [code(node.id), below(node.host)]],
      ["State", state],
      ["Partitions", (node) => ranges(node.partitions)],
      ["Restoring", (node) => ranges(node.restoring)],
      ["Standbys", (node) => ranges(Object.keys(node.standbys).map(Number))],
      ["Declarations", (node) => code(node.fingerprint)],
      ["Lag", (node) => count(lagOf(node)), "figure"],
      ["Standby lag", (node) => count(sum(Object.values(node.standbys))), "figure"],
    ], nodes, (node) => node.id, empty("No node is running", "Until one is, nothing is admitted. ", start("node")))),
    card("Workers", null, table([
      ["Worker", ({ info, host }) => [code(info.id), below(host)]],
      ["State", ({ info }) => (!info.capacity ? badge("draining") : info.refusing ? badge(info.refusing, "warn") : badge("running", "good"))],
      ["Workflows", ({ info }) => h("div.chips.apart", Object.entries(info.workflows).map(([name, versions]) =>
        h("a.chip", { href: href("workflow", { name }), title: `Versions: ${versions.join(", ")}` }, name)))],
      ["Capacity", ({ info }) => number(info.capacity), "figure"],
    ], workers, ({ info }) => info.id, empty("No worker is running", "Workflows with a body need one. ", start("worker")))),
    nodes.length > 0 && h("div.columns", card("Lag", "Offsets that the nodes have yet to read", lagTable(nodes))),
  ];
}
