// The calls that wait for a yes, each with its exact target and text.

import { el, exactly, patch } from "./dom.js";
import { now, on, request } from "./live.js";
import { button, empty, heading, toast, toastFailure } from "./parts.js";
import { count, t } from "./words.js";

// A card that has just appeared or moved takes no yes, so a click that was meant for another cannot land on it.
const SETTLE_MS = 600;
const NONE = { count: 0, waiting: [] };
let approvals = NONE;

on("approvals", (news) => (approvals = news));
on("state", (state) => state !== "live" && (approvals = NONE));

export function approvalsView(_, signal) {
  const list = el("div.approvals");
  let places = new Map();

  function draw() {
    const place = (id, index) => (places.get(id)?.index === index ? places.get(id) : { index, since: Date.now() });
    places = new Map(approvals.waiting.map(({ id }, index) => [id, place(id, index)]));
    const cards = approvals.waiting.map((one) => card(one, Date.now() - places.get(one.id).since >= SETTLE_MS));
    const unseen = approvals.count - cards.length;
    patch(
      list,
      cards.length ? cards : el("section.card", empty(t("noApprovals"))),
      unseen > 0 && empty(t("moreApprovals", count(unseen))),
    );
  }
  const ticking = setInterval(() => approvals.count && !document.hidden && draw(), SETTLE_MS / 2);
  signal.addEventListener("abort", () => clearInterval(ticking));
  on("approvals", draw, signal);
  on("state", draw, signal);
  draw();
  return [heading(t("approvals"), el("span.soft", t("approvalsNote"))), list];
}

function card(approval, isSettled) {
  const left = Math.max(0, Math.ceil(approval.expires_at - now()));
  const clock = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`;
  const [, question, text] = approval.question.match(/^(.*?)(?:\n\n(.*))?$/s);
  const asker = t("askedBy", approval.owner, approval.role);
  function decide(grant) {
    document.querySelector("h1").focus({ preventScroll: true });
    request("decide", { id: approval.id, grant }).then(() => toast(t(grant ? "approved" : "refused")), toastFailure);
  }
  const buttons = [
    button(t("refuse"), () => decide(false)),
    button(t("approve"), () => decide(true), { class: "primary", disabled: !isSettled }),
  ];
  return el(
    "article.card.approval",
    { "data-key": approval.id },
    el(
      "div.spread",
      el("div.node", el("h2.mono", approval.tool), el("span.soft", exactly(asker))),
      el("span.tag.warn", { role: "timer" }, t("timeLeft", clock)),
    ),
    el("p.question", { lang: "en" }, exactly(question.trimEnd())),
    text && el("pre.quoted", exactly(text)),
    el("div.buttons", approval.may_decide ? buttons : el("span.soft", t("mayNotDecide"))),
  );
}
