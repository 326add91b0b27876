// A peek at a topic's messages. It loads the topic and reads storage, so it runs only when asked for, and only once.
// The address has `peek=latest`, or `peek=backlog` with a `subscription`. `peekAt` changes to ask again.

import { changed } from "../address.js";
import { h } from "../dom.js";
import { bytes, dateTime } from "../format.js";
import { card, faint, name, notice, remark, tag } from "../widgets.js";

const OFFERED_SUBSCRIPTIONS = 8;

export async function loadMessages(ask, path, { query }, before) {
  if (!query.peek) return null;
  const asked = JSON.stringify([query.peek, query.subscription, query.peekAt]);
  if (before?.asked === asked) return before;
  const found = await ask(`/overview/persistent/${path}/messages`, { subscription: query.subscription }).catch((error) => ({ error }));
  return { ...found, asked };
}

function message({ id, publishedAt, producer, key, properties, value, encoding, size, note }) {
  const labels = [key !== null && ["key", key], ...Object.entries(properties)].filter(Boolean);
  return h(
    "li",
    { "data-key": id },
    h(
      "div",
      {},
      h("strong", {}, id),
      encoding === "hex" && tag("hexadecimal"),
      remark(`${dateTime(publishedAt)}, ${bytes(size)}, from `, name(producer)),
      h("div", { class: "labels" }, labels.map(([label, text]) => h("span", {}, faint(name(label), ": "), name(text)))),
    ),
    h("div", {}, value && h("pre", { tabindex: 0 }, value), note && remark(note)),
  );
}

export function messagesCard(found, { summary, subscriptions, takenAt }, address) {
  if (summary.partitions) return card("Messages", h("p", { class: "empty" }, "Each partition has its own messages. Open one to peek at them."));
  const { peek, subscription: chosen } = address.query;
  const choice = (text, kind, subscription) => {
    const isChosen = peek === kind && chosen === subscription;
    const href = changed(address, { peek: kind, subscription, peekAt: isChosen && takenAt });
    return h("a", { class: "button", href, "aria-current": isChosen && "true", "data-key": `${kind} ${subscription}` }, text);
  };
  const backlogs = subscriptions.slice(0, OFFERED_SUBSCRIPTIONS).map((each) => choice(["Next for ", name(each.name)], "backlog", each.name));
  const none = chosen ? "This subscription has acknowledged every message." : "The topic holds no message.";
  const explanation = `A peek shows up to 10 messages, and consumes none.${summary.state === "loaded" ? "" : " It makes a broker load the topic."}`;
  return card(
    "Messages",
    h("div", { class: "choices" }, choice("Latest", "latest"), backlogs),
    !found && h("p", { class: "legend" }, explanation),
    found?.error && notice("warning", found.error.message),
    found?.messages && (found.messages.length ? h("ol", { class: "messages" }, found.messages.map(message)) : h("p", { class: "empty" }, none)),
  );
}
