import { confirmed } from "../actions.js";
import { get, post } from "../api.js";
import { h } from "../dom.js";
import { codeNotice } from "../lists.js";
import { badge, card, code, empty, facts, heading, itemLink, value, when } from "../parts.js";
import { counted, instant } from "../words.js";

function retry(label, letters) {
  const dialog = {
    title: `Retry ${letters.length === 1 ? "this dead letter" : counted(letters.length, "dead letter")}?`,
    about: "Only what the app can now use is sent. Retrying twice does not run anything twice.",
    verb: "Retry",
  };
  return confirmed(label, dialog, async () => {
    const { sent, unusable } = await post("dead-letters/retry", { places: letters.map((letter) => letter.place) });
    if (!unusable.length) return `Sent ${counted(sent, "dead letter")} again.`;
    throw new Error(letters.length === 1
      ? `it is still unusable: ${unusable[0]}`
      : `${sent} sent, and ${unusable.length} still unusable. The first: ${unusable[0]}`);
  });
}

let shown = []; // the letters on the page

const keyOf = (letter) => letter.place.join();

/** One that is being read stays, though newer ones have pushed it out of the latest. */
function withOpen(latest) {
  const open = new Set([...document.querySelectorAll("details.letter[open]")].map((each) => each.dataset.key));
  for (const letter of latest) open.delete(keyOf(letter));
  shown = [...latest, ...shown.filter((letter) => open.has(keyOf(letter)))];
  return shown;
}

const retryFacts = ({ at, by, affected }) => ({
  "Retried": `${instant(at)}, from the ${by}`,
  "Went to": affected.length > 0 && affected.map((each) => h("div", itemLink(each), each.workflow && ` of ${each.workflow}`)),
});

const row = (letter) => h("details.letter", { "data-key": keyOf(letter) },
  h("summary",
    h("span.clip", code(letter.id)),
    h("span.clip", letter.reason),
    when(letter.at),
    letter.retried ? badge("retried", "good") : retry("Retry", [letter])),
  facts({
    "Id": code(letter.id),
    "Reason": letter.reason,
    "From": letter.partition < 0 ? letter.topic : `${letter.topic}, partition ${letter.partition}, offset ${letter.offset}`,
    "At": instant(letter.at),
    ...letter.retried && retryFacts(letter.retried),
  }),
  value(letter.value));

export async function deadLetters(view) {
  const members = await view.members; // it tells soonest when Kafka is away
  const { items, full } = await get("dead-letters");
  const untried = items.filter((letter) => !letter.retried);
  const about = full
    ? [`The latest ${items.length}. `, h("code", "tidegate dead-letters list APP"), " has them all."]
    : "Records that could not be used, the latest first. Open one to read it.";
  return [
    heading("Dead letters", about, untried.length > 1 && retry(`Retry these ${untried.length}`, untried)),
    h("div.stack", codeNotice(view.app, members)),
    card(null, null, items.length ? withOpen(items).map(row) : empty("No dead letters", "A record that cannot be used shows here, with the reason.")),
  ];
}
