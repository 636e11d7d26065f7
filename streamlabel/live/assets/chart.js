// The chosen symbol's chart. It follows the newest label until the reader picks another.

const BARS_IN_VIEW = 90;
let isConnected = false;

// JSON has null for NaN.
function asSymbol(name, { candle, box, ranges, closesOnly, quoted }) {
  const bars = candle.time.length;
  const columns = Object.entries(box).map(([field, values]) => [field, Float64Array.from(values, (value) => value ?? NaN)]);
  return { name, ranges, closesOnly, quoted, bars, candles: bars, candle: { ...candle, bar: [...candle.time.keys()] }, box: Object.fromEntries(columns) };
}

const windowId = ({ candle, box }, row) => `${candle.time[box.bar[row]]} ${box.nth[row]}`;

// The label that was resolved last or, before the first, the newest window.
function newestRow({ bar, length, outcome }) {
  const rows = view.choices.filter((row) => outcome[row] !== OPEN);
  const end = (row) => bar[row] + length[row];
  return rows.reduce((best, row) => (end(row) >= end(best) ? row : best), rows[0] ?? view.choices.length - 1);
}

function toTheEdge(span) {
  const right = view.symbol.bars + Math.min(0.1 * span, 10);
  return showBars(right - span, right);
}

const firstSpan = () => Math.min(BARS_IN_VIEW, plotWidth() / (1.5 * PIXELS_PER_CANDLE));

function follow() {
  view.byHand = false;
  view.picked = newestRow(view.symbol.box);
  describePicked();
  return toTheEdge(firstSpan());
}

function step(by) {
  const row = neighbour(by);
  if (row !== undefined) pickByHand(row);
}

// Old bars leave on the left, so the same bars have other numbers in each new state.
function carryOver(before) {
  const { symbol } = view;
  const picked = view.picked < 0 ? null : windowId(before, view.picked);
  view.picked = view.choices.findIndex((row) => windowId(symbol, row) === picked);
  view.byHand &&= view.picked >= 0;
  if (!view.byHand) view.picked = newestRow(symbol.box);
  describePicked();
  const span = view.right - view.left;
  if (!view.byHand && view.right >= before.bars - 1) return toTheEdge(before.bars < span ? Math.max(span, firstSpan()) : span);
  const shift = bisect(symbol.candle.time, before.candle.time.at(-1)) - (before.bars - 1);
  return showBars(view.left + shift, view.right + shift);
}

function chartNote({ chosen, chart, reading }) {
  if (!chosen) return "The chart appears with the first bar.";
  if (reading) return "Reading older bars and labels from the state file.";
  const inside = rules.session ? " inside the session" : "";
  if (!chart) return `The service has no bars of this symbol${inside} to show. ${chosen.refused?.reason ?? ""}`;
  const leftOut = chosen.open_windows - chart.box.outcome.filter((outcome) => outcome === OPEN).length;
  return [
    `These are the last ${plural(chart.candle.time.length, "bar")}${inside}, with the windows that began on them.`,
    leftOut > 0 && `Not drawn: ${plural(leftOut, "older open window")}, which the command "streamlabel windows" lists.`,
    "Thin lines are the barriers of open windows, and the strip shows each label at its entry. Click to pick one, or step with the arrow keys.",
    chart.adjusted && "Prices are adjusted for later splits, dividends and rolls.",
  ].filter(Boolean).join(" ");
}

async function showChart(state) {
  byId("charted").textContent = state.chosen?.symbol ?? "";
  byId("chart-note").textContent = chartNote(state);
  for (const part of document.querySelectorAll("[data-needs-chart]")) part.hidden = !state.chart;
  if (!state.chart) return;
  const before = view.symbol;
  view.symbol = asSymbol(`${rules.name} ${state.chosen.symbol}`, state.chart);
  view.choices = [...view.symbol.box.bar.keys()];
  view.excuse = state.chosen.volatility === null && !state.chosen.idle ? "No window has opened: volatility is warming up." : "No window that began on these bars is open or has a label.";
  clock.length = stampLength(view.symbol.candle.time);
  await (before?.name === view.symbol.name ? carryOver(before) : follow());
  byId("follow").setAttribute("aria-pressed", !view.byHand && view.right >= view.symbol.bars - 1);
  if (isConnected) return;
  isConnected = true;
  connectChart(step);
  byId("follow").onclick = follow;
}
