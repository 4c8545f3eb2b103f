import { get, href, targetOf } from "../api.js";
import { h } from "../dom.js";
import { textFilter } from "../filters.js";
import { codeNotice } from "../lists.js";
import { badge, card, code, empty, heading, itemLink, table, when, workflowLink } from "../parts.js";

export async function search(view) {
  const { q, tenant } = view.query;
  const asked = location.hash;
  const { items, ambiguous } = q ? await get("search", { q, tenant }) : { items: [] };
  const distinct = new Set(items.map((item) => href("run", targetOf(item))));
  if (distinct.size === 1 && !ambiguous && location.hash === asked) location.replace([...distinct][0]);
  return [
    heading(["Search ", q && code(q)], ambiguous && "Several tenants have this id. Name one to see its work.", textFilter(view, "tenant")),
    h("div.stack", codeNotice(view.app, await view.members)),
    card(null, null, table([
      ["State", (item) => badge(item.state)],
      ["Run or start", itemLink],
      ["Workflow", (item) => workflowLink(item.workflow)],
      ["Start id", (item) => code(item.start_id)],
      ["Matched by", (item) => item.matched],
      ["Sent", (item) => when(item.sent_at)],
    ], items, (item) => `${item.workflow} ${item.matched}`,
    ambiguous ? empty("Name a tenant") : empty("Nothing has this id", "Give a whole run id, start id or idempotency key. Put commas between the parts of a key."))),
  ];
}
