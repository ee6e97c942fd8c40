// One session: its facts, its live screen with a line to type in, and its history.

import { el, exactly, patch } from "./dom.js";
import { historyCard } from "./history.js";
import { may, on, request, watch } from "./live.js";
import { addressOf, button, confirm, failure, heading, sessionState, toastFailure } from "./parts.js";
import { terminal } from "./screen.js";
import { keyboard } from "./typing.js";
import { bytes, count, moment, t } from "./words.js";

export function sessionView(parameters, signal) {
  const id = (parameters.get("id") ?? "").slice(0, 200);
  const [state, notice, facts] = [el("span"), el("div"), el("dl.facts")];
  const screen = terminal();
  const typing = may("telnet_send") ? keyboard(id) : null;
  const leave = button(t("disconnect"), disconnect, { class: "warning pushed", hidden: true });
  const title = el("div.spread.card-title", el("h2", t("screen")), el("span.soft", t("screenNote")));
  const card = el("section.card.flush", { hidden: true }, title, screen.element, typing?.element);
  let hasBeenOpen = false;

  async function disconnect() {
    if (await confirm({ title: t("disconnectAsk", id), text: t("disconnectWhy"), yes: t("disconnect") })) {
      request("telnet_disconnect", { session_id: id }).catch(toastFailure);
    }
  }
  function showSession(row) {
    hasBeenOpen ||= Boolean(row);
    card.hidden = !hasBeenOpen; // the last screen stays after the session has gone
    leave.hidden = !row || !may("telnet_disconnect");
    typing?.enable(row?.state === "active");
    patch(state, sessionState(row?.state ?? "closed"), row?.is_busy && el("span.tag", t("inCall")));
    const reason = row ? row.close_reason : t("noSuchSession");
    patch(notice, reason && el("p.notice.warn", el("span", exactly(reason))));
    if (row)
      patch(
        facts,
        factsOf(row).map(([name, value]) => el("div", el("dt", t(name)), el("dd", exactly(value)))),
      );
  }
  function showScreen(news) {
    screen.draw(news);
    typing?.hide(news.asks_for_password);
  }
  on("session", showSession, signal);
  on("screen", showScreen, signal);
  on("refusal", (error) => patch(notice, failure(error)), signal);
  watch({ type: "session", id });
  return [
    el("a.back", { href: "#/overview" }, `← ${t("overview")}`),
    heading(exactly(id), state, leave),
    notice,
    facts,
    card,
    historyCard(id, signal),
  ];
}

const factsOf = (row) =>
  [
    ["device", row.device],
    ["address", addressOf(row)],
    ["owner", row.owner],
    ["connected", Date.parse(row.connected_at) ? moment(row.connected_at) : null],
    ["received", bytes(row.received_bytes)],
    ["sent", bytes(row.sent_bytes)],
    ["restarts", count(row.restarts)],
    ["reconnects", row.reconnects ? count(row.reconnects) : null],
    ["worker", row.pid && `pid ${row.pid}`],
  ].filter(([, value]) => value != null);
