// Typing in a session: a line at a time, or key by key for menus and full-screen programs.

import { el } from "./dom.js";
import { request } from "./live.js";
import { button, field, toastFailure } from "./parts.js";
import { t } from "./words.js";

const BUTTONS = { "ctrl-c": "Ctrl-C", "ctrl-z": "Ctrl-Z", esc: "Esc", tab: "Tab", space: "Space", up: "↑", down: "↓" };
const KEYS = {
  Enter: "enter",
  Escape: "esc",
  Tab: "tab",
  Backspace: "backspace",
  Delete: "delete",
  ArrowUp: "up",
  ArrowDown: "down",
  ArrowLeft: "left",
  ArrowRight: "right",
};

export function keyboard(sessionId) {
  const queue = [];
  const input = field(t("typeLine"), { class: "mono", onkeydown, oninput, onpaste });
  const eachKey = el("input", { type: "checkbox", onchange: relabel });
  const keys = Object.entries(BUTTONS).map(([key, label]) => button(label, () => type({ key }), { class: "small" }));
  const controls = el(
    "fieldset",
    el("div.line", input, el("button.primary", t("send"))),
    el(
      "div.spread",
      el("div.keys", { role: "group", "aria-label": t("keys") }, keys),
      el("label", eachKey, t("eachKey")),
    ),
  );
  let [isSecret, isSending] = [false, false];

  // One send at a time keeps the order, and a failure drops what was typed after it. Ctrl-C waits for nothing.
  async function type(stroke, draft = "") {
    const send = (args) => request("telnet_send", { session_id: sessionId, ...args });
    if (stroke.key === "ctrl-c") {
      queue.length = 0;
      return send(stroke).catch(toastFailure);
    }
    queue.push(stroke);
    if (isSending) return;
    isSending = true;
    try {
      while (queue.length) await send(queue.shift());
    } catch (error) {
      queue.length = 0;
      input.value ||= draft;
      toastFailure(error);
    }
    isSending = false;
  }
  function take() {
    const text = input.value;
    input.value = "";
    relabel();
    return text;
  }
  // A password is sent whole in either mode, so that the audit log cannot spell it out key by key.
  const isDirect = () => eachKey.checked && input.type !== "password";

  function relabel() {
    if (isSecret || !input.value) input.type = isSecret ? "password" : "text";
    input.placeholder = t(isSecret ? "typePassword" : eachKey.checked ? "typeKeys" : "typeLine");
  }
  function onkeydown(event) {
    const key = isDirect() && !event.isComposing && keyOf(event);
    if (!key) return;
    event.preventDefault();
    type({ key });
  }
  function oninput(event) {
    if (isDirect() && !event.isComposing && input.value) type({ command: take(), enter: false });
  }
  // A text box would join pasted lines into one command.
  function onpaste(event) {
    if (!/[\r\n]/.test(event.clipboardData.getData("text").trim())) return;
    event.preventDefault();
    toastFailure({ message: t("oneLine") });
  }
  function onsubmit(event) {
    event.preventDefault();
    const secret = input.type === "password" && input.value !== "";
    const command = take();
    type({ command, secret }, secret ? "" : command); // the draft is put back if it cannot be sent
  }
  input.addEventListener("compositionend", oninput);
  return {
    element: el("form.typing", { onsubmit }, controls),
    enable: (isActive) => (controls.disabled = !isActive),
    hide(asksForPassword) {
      isSecret = asksForPassword;
      relabel();
    },
  };
}

function keyOf({ key, code, ctrlKey, shiftKey, altKey, metaKey }) {
  if (shiftKey || altKey || metaKey) return null;
  if (!ctrlKey) return KEYS[key] ?? (/^F([1-9]|1[0-2])$/.test(key) ? key.toLowerCase() : null);
  const letter = /^[a-z]$/i.test(key) ? key : code.match(/^Key(.)$/)?.[1]; // under a Korean layout, by its place
  return letter && `ctrl-${letter.toLowerCase()}`;
}
