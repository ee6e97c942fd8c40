// A read-only query on one database, and its rows a page at a time.

import { el, exactly, patch } from "./dom.js";
import { request } from "./live.js";
import { button, empty, failure, pager, table } from "./parts.js";
import { bytes, count, latency, t } from "./words.js";

const PAGE = { max_rows: 100, max_bytes: 500_000, max_cell_bytes: 2000 };
const drafts = new Map(); // by database, so that a look at another view loses nothing

export function queryPane(path, signal) {
  const oninput = () => drafts.set(path, editor.value);
  const attributes = { "aria-label": t("query"), rows: 3, spellcheck: "false", placeholder: "SELECT …" };
  const editor = el("textarea.mono", { ...attributes, oninput, onkeydown }, drafts.get(path));
  const stop = button(t("stop"), () => settle(empty(t("stopped"))), { hidden: true });
  const definition = el("div");
  const result = el("section.card.flush.result", { "aria-label": t("result") }, empty(t("chooseTable")));
  let running = new AbortController();

  function settle(...content) {
    running.abort();
    stop.hidden = true;
    result.ariaBusy = null;
    patch(result, content);
  }
  /** `offsets` are where each page up to this one began, since pages may differ in length. */
  async function fetchPage(sql, offsets) {
    running.abort();
    running = new AbortController();
    [stop.hidden, result.ariaBusy] = [false, "true"];
    const [offset, began] = [offsets.at(-1), performance.now()];
    try {
      const page = await request(
        "sqlite_query",
        { db_path: path, sql, offset, ...PAGE },
        AbortSignal.any([signal, running.signal]),
      );
      const range = page.rows.length ? t("rowRange", count(offset + 1), count(offset + page.rows.length)) : t("noRows");
      const previous = offsets.length > 1 ? () => fetchPage(sql, offsets.slice(0, -1)) : null;
      const next = page.truncated ? () => fetchPage(sql, [...offsets, page.next_offset]) : null;
      settle(grid(page), pager(`${range} · ${latency((performance.now() - began) / 1000)}`, previous, next));
      result.firstChild.scrollTop = 0;
    } catch (error) {
      settle(failure(error));
    }
  }
  function run(sql) {
    drafts.set(path, (editor.value = sql));
    if (sql.trim()) fetchPage(sql, [0]);
  }
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(editor.value);
  }
  function describe(name) {
    patch(definition);
    function show({ sql, indexes }) {
      const statements = [sql, ...indexes.map((index) => index.sql)].filter(Boolean).join(";\n");
      patch(
        definition,
        el("details", el("summary", t("definition"), " · ", exactly(name)), el("pre.quoted", exactly(statements))),
      );
    }
    request("sqlite_describe_table", { db_path: path, table: name }, signal).then(show, (error) =>
      patch(definition, failure(error)),
    );
  }
  const title = el("div.node", el("h2", t("query")), el("span.soft", { title: path }, exactly(path.split("/").at(-1))));
  const buttons = [
    el("span.soft.roomy", t("queryHint")),
    stop,
    button(t("run"), () => run(editor.value), { class: "primary" }),
  ];
  const card = el("section.card.query", el("div.spread", title, el("div.buttons", buttons)), editor, definition);
  return { elements: [card, result], run, describe };
}

function grid({ columns, rows }) {
  const isNumber = (value) => typeof value === "number" || value?.$int || value?.$real;
  const isNumeric = (index) =>
    rows.some((row) => isNumber(row[index])) && rows.every((row) => row[index] === null || isNumber(row[index]));
  const headings = columns.map((name, index) => [exactly(name), isNumeric(index) ? ".number" : ""]);
  const attributes = { tabindex: 0, role: "region", "aria-label": t("result") };
  return el(
    "div.scrolls",
    attributes,
    table(
      headings,
      rows.map((row) => [null, row.map(cell)]),
    ),
  );
}

function cell(value) {
  if (value === null) return el("span.null", "NULL");
  if (typeof value === "number") return String(value);
  if (typeof value === "string") return el("div.text", exactly(value));
  if ("$cut" in value) return [cell(value.$cut), el("span.tag", `… ${bytes(value.bytes)}`)];
  if ("$int" in value || "$real" in value) return value.$int ?? value.$real;
  const raw = atob(value.$blob ?? value.$text);
  const hex = [...raw.slice(0, 16)].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join("");
  const kind = el("span.tag", "$blob" in value ? "BLOB" : "TEXT");
  return el("span.whole", el("span.mono.soft", `x'${hex}${raw.length > 16 ? "…" : ""}'`), kind);
}
