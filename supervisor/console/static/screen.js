// A terminal's screen, from rows of spans. Colours go through the CSSOM, since the policy forbids style attributes.

import { el } from "./dom.js";
import { t } from "./words.js";

const LOOKS = ["bold", "italic", "underline", "strike"];
const WIDE =
  /([\u1100-\u115f\u2e80-\u303e\u3041-\ua4cf\uac00-\ud7a3\uf900-\ufaff\uff01-\uff60\u{1f300}-\u{1faff}\u{20000}-\u{3fffd}])/u;

export function terminal() {
  const [rows, cursor] = [el("div.rows"), el("span.cursor", { hidden: true })];
  const attributes = { tabindex: 0, role: "region", "aria-label": t("screen"), "data-blank": t("blankScreen") };
  const element = el("div.terminal.screen", attributes, el("div.glass", rows, cursor));
  let drawn = [];

  function draw({ lines, cursor: [y, x] }) {
    const isFollowing = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
    const height =
      Math.max(
        y,
        lines.findLastIndex((spans) => spans.length),
      ) + 1;
    const wanted = Array.from({ length: height }, (_, index) => JSON.stringify(lines[index] ?? []));
    wanted.forEach((line, index) => {
      if (line === drawn[index]) return; // so that a selection survives
      const row = el("div", (lines[index] ?? []).map(painted));
      if (rows.children[index]) rows.children[index].replaceWith(row);
      else rows.append(row);
    });
    while (rows.children.length > height) rows.lastChild.remove();
    drawn = wanted;
    cursor.hidden = lines.every((spans) => !spans.length);
    element.classList.toggle("blank", cursor.hidden);
    Object.assign(cursor.style, { left: `${x}ch`, top: `${y}lh` });
    if (isFollowing) element.scrollTop = element.scrollHeight;
  }
  return { element, draw };
}

function painted(span) {
  // No font makes a wide character exactly two cells wide.
  const cells = span.text.split(WIDE).map((part, index) => (index % 2 ? el("span.two-cells", part) : part || null));
  const element = el("span", cells);
  element.classList.add(...LOOKS.filter((look) => span[look]));
  const isBlackOnBlack = span.fg === "black" && (span.bg ?? "black") === "black";
  const [ink, paper] = [colour(isBlackOnBlack ? "brightblack" : span.fg), colour(span.bg)];
  // The palette is made for ink. As paper under light text, as menus have it, it must be darker.
  const isUnderLightText = /^(?!white|black|bright)[a-z]/.test(span.bg ?? "") && span.fg !== "black";
  const shaded = isUnderLightText ? `color-mix(in srgb, ${paper} 50%, black)` : paper;
  element.style.color = span.reverse ? paper || "var(--terminal)" : ink;
  element.style.backgroundColor = span.reverse ? ink || "var(--terminal-ink)" : shaded;
  return element;
}

function colour(name = "") {
  if (/^#[0-9a-f]{6}$/i.test(name)) return name;
  return /^[a-z]+$/.test(name) ? `var(--ansi-${name})` : "";
}
