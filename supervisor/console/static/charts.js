// The overview's three tiles, each a figure over a small chart.

import { el } from "./dom.js";
import { STATES, dot, sessionState } from "./parts.js";
import { count, latency, t } from "./words.js";

const [WIDTH, HEIGHT] = [300, 48];

const tile = (title, period, figure, beside, ...below) => [
  el("div.spread", el("h2", title), el("span.soft", period)),
  el("p.figure", el("strong", figure), beside),
  below,
];

const canvas = (label, height, ...shapes) =>
  el(
    "svg.chart",
    { viewBox: `0 0 ${WIDTH} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    shapes,
  );

const timeline = (label, ...shapes) => [
  canvas(label, HEIGHT, el("line.floor", { x1: 0, x2: WIDTH, y1: HEIGHT, y2: HEIGHT }), shapes),
  el("div.spread.axis", { "aria-hidden": "true" }, el("span", t("minutesAgo")), el("span", t("now"))),
];

export function sessionsTile(states, total) {
  let x = 0;
  const shares = STATES.filter((state) => states[state]).map((state) => {
    const width = (WIDTH * states[state]) / total;
    return el(`rect.${state}`, { x: (x += width) - width, width, height: 8 });
  });
  const named = STATES.filter((state) => state !== "opening" || states[state]);
  const legend = named.map((state) => el("li", sessionState(state), el("b", count(states[state] ?? 0))));
  const bar = el("div.shares", { "aria-hidden": "true" }, canvas(t("sessions"), 8, shares));
  return tile(t("sessions"), t("now"), count(total), null, bar, el("ul.legend", legend));
}

export function callsTile({ steps, whole }) {
  const [most, width] = [Math.max(1, ...steps.map((step) => step?.calls ?? 0)), WIDTH / steps.length];
  function bar(kind, index, number) {
    const height = Math.max(2, (HEIGHT * number) / most);
    return number > 0 && el(`rect.${kind}`, { x: index * width, width: width - 1, y: HEIGHT - height, height });
  }
  const summary = ({ calls, failed }) => `${t("callCount", calls)}, ${t("failedCount", count(failed))}`;
  const bars = steps.map(
    (step, index) =>
      step && el("g", el("title", summary(step)), bar("calls", index, step.calls), bar("failed", index, step.failed)),
  );
  const failed = dot(whole.failed ? "bad" : "plain", t("failedCount", count(whole.failed)));
  return tile(t("calls"), t("lastMinutes"), count(whole.calls), failed, timeline(summary(whole), bars));
}

export function latencyTile({ steps, whole }) {
  // The scale is logarithmic, since one long wait would flatten every other call.
  const known = steps.filter((step) => step?.calls);
  const low = Math.log(Math.min(...known.map((step) => step.p50_s)) / 2);
  const high = Math.log(Math.max(...known.map((step) => step.p95_s)) * 1.5);
  const width = WIDTH / steps.length;
  function line(kind, name) {
    const moves = steps.map((step, index) => {
      if (!step?.calls) return "";
      const point = `${(index + 0.5) * width} ${(HEIGHT * (high - Math.log(step[name]))) / (high - low)}`;
      if (steps[index - 1]?.calls) return `L${point}`;
      return steps[index + 1]?.calls ? `M${point}` : `M${point}m-2 0h4`; // a lone step is a dash
    });
    return el(`path.${kind}`, { d: moves.join("") });
  }
  const summary = (step) => `${t("median")} ${latency(step.p50_s)}, p95 ${latency(step.p95_s)}`;
  const hints = steps.map(
    (step, index) =>
      step?.calls > 0 && el("rect.hint", { x: index * width, width, height: HEIGHT }, el("title", summary(step))),
  );
  const beside = [dot("accent", t("median")), dot("second", `p95 ${latency(whole.p95_s)}`)];
  const chart = timeline(summary(whole), line("p95", "p95_s"), line("p50", "p50_s"), hints);
  return tile(t("latency"), t("lastMinutes"), latency(whole.p50_s), beside, chart);
}
