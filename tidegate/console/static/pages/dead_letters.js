import { confirmed } from "../actions.js";
import { get, post } from "../api.js";
import { h } from "../dom.js";
import { badge, card, code, empty, facts, heading, value, when } from "../parts.js";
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

const row = (letter) => h("details.letter", { "data-key": letter.place.join() },
  h("summary",
    h("span.clip", code(letter.id)),
    h("span.clip", letter.reason),
    when(letter.at),
    letter.retried ? badge("retried", "good") : retry("Retry", [letter])),
  facts({
    "Reason": letter.reason,
    "From": letter.partition < 0 ? letter.topic : `${letter.topic}, partition ${letter.partition}, offset ${letter.offset}`,
    "At": instant(letter.at),
  }),
  value(letter.value));

export async function deadLetters({ members }) {
  await members; // it tells soonest when Kafka is away
  const { items, full } = await get("dead-letters");
  const untried = items.filter((letter) => !letter.retried);
  const about = full
    ? [`The latest ${items.length}. `, h("code", "tidegate dead-letters list APP"), " has them all."]
    : "Records that could not be used, the latest first. Open one to read it.";
  return [
    heading("Dead letters", about, untried.length > 1 && retry(`Retry these ${untried.length}`, untried)),
    card(null, null, items.length ? items.map(row) : empty("No dead letters", "A record that cannot be used shows here, with the reason.")),
  ];
}
