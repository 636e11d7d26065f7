// Finding a label by kind or date, over one symbol or all.

// How to tell a label of each kind, and how many of them a scope has, thinned out or not.
const KINDS = {
  "All labels": { has: () => true, count: (scope) => scope.labels },
  Profits: { has: (box, row) => box.outcome[row] === 0, count: (scope) => scope.outcomes?.[0] },
  Stops: { has: (box, row) => box.outcome[row] === 1, count: (scope) => scope.outcomes?.[1] },
  Timeouts: { has: (box, row) => box.outcome[row] === 2, count: (scope) => scope.outcomes?.[2] },
  Ambiguous: { has: (box, row) => box.ambiguous[row], count: (scope) => scope.ambiguous },
  Gapped: { has: (box, row, symbol) => box.gapped[row] && !symbol.closesOnly, count: (scope) => scope.gapped },
};

const chosenKind = () => KINDS[byId("kind").value];
const rowsOfKind = (symbol) => [...symbol.box.bar.keys()].filter((row) => chosenKind().has(symbol.box, row, symbol));

function listChoices() {
  view.choices = rowsOfKind(view.symbol);
  const scope = chosenScope();
  const count = chosenKind().count(scope) ?? 0;
  const where = scope === report.all ? "over all symbols" : "in all";
  view.remark = count > view.choices.length ? `, and ${whole(count)} ${where}` : "";
  view.excuse = count
    ? `There are ${whole(count)} ${where}, but this page has no room for them. Make a report with --only or --focus.`
    : "There is no such label.";
  if (report.whyNoLabels) view.excuse = `There are no labels: ${report.whyNoLabels}.`;
}

// The nearest symbol in that direction that has labels of the chosen kind, if all are in scope.
function symbolWithKind(by) {
  if (chosenScope() !== report.all) return undefined;
  const place = report.symbols.indexOf(view.symbol);
  const around = [...report.symbols.slice(place + 1), ...report.symbols.slice(0, place)];
  return (by > 0 ? around : around.reverse()).find((symbol) => rowsOfKind(symbol).length);
}

function step(by) {
  const row = neighbour(by);
  if (row !== undefined) return pick(row);
  const other = symbolWithKind(by);
  if (!other) return;
  useSymbol(other);
  pick(view.choices.at(by > 0 ? 0 : -1), true);
}

function chooseKind() {
  const bar = view.symbol.box.bar[view.picked] ?? view.right;
  listChoices();
  const other = view.choices.length ? undefined : symbolWithKind(1);
  if (other) return chartSymbol(other);
  return pick(nearest(bar));
}

// Why the day that starts at `time` has nothing to pick. Its candles are `first` up to `last`.
function whyNoLabel(time, first, last) {
  const { candle, box, bars, leading } = view.symbol;
  const start = candle.bar[first] ?? bars;
  const end = candle.bar[last] ?? bars;
  const isMerged = (i) => i >= 0 && (candle.bar[i + 1] ?? bars) - candle.bar[i] > 1;
  const thinned = `This page has no room for that day's labels: make a report with --focus ${isoText(time).slice(0, 10)}.`;
  if (box.bar.some((bar) => bar >= start && bar < end)) return `None of that day's labels is among "${byId("kind").value}".`;
  if (first === last) return isMerged(first - 1) ? thinned : "There is no bar on that day.";
  if (end <= leading) return "That day is before the first window: volatility was warming up, or there was no event.";
  if (view.symbol.boxes < view.symbol.labels) return thinned;
  return "No window opened on that day, or it is still open or was censored.";
}

function goToDay(time) {
  const { candle, box, bars } = view.symbol;
  const first = bisect(candle.time, time);
  const last = bisect(candle.time, time + DAY);
  const start = candle.bar[first] ?? bars;
  const row = view.choices.find((row) => box.bar[row] >= start && box.bar[row] < (candle.bar[last] ?? bars));
  if (row !== undefined) return pick(row, true);
  view.picked = -1;
  view.excuse = `No label to show for ${isoText(time).slice(0, 10)}. ${whyNoLabel(time, first, last)}`;
  describePicked();
  return showBars(start - 20, start + 20);
}

function chartNote(symbol) {
  const notes = [];
  if (symbol.candles < symbol.bars) {
    notes.push(
      `This history is long, so ${whole(symbol.boxes)} of its ${whole(symbol.labels)} labels can be picked, in stretches` +
        " of single bars. Between those, bars are merged and keep their high and low. The figures count every" +
        ` label. For more detail, make a report with ${report.all ? "--only SYMBOL" : "--focus TIME"}.`,
    );
  }
  if (!report.hasBars) notes.push("Where the state file holds no bars, the line joins entry and exit prices.");
  if (report.adjusted) notes.push("Prices here are adjusted for later splits, dividends and rolls.");
  return notes.join(" ");
}

function useSymbol(symbol) {
  view.symbol = symbol;
  byId("charted").textContent = report.symbolCount > 1 ? symbol.name : "";
  byId("chart-note").textContent = chartNote(symbol);
  if (clock.dated) [byId("goto").min, byId("goto").max] = symbol.span.map((time) => isoText(time).slice(0, 10));
  listChoices();
}

function chartSymbol(symbol) {
  useSymbol(symbol);
  // Short of the very end, so that the first box has prices on both sides.
  const { bar, length, horizon } = symbol.box;
  const late = view.choices.findLast((row) => {
    const bars = reach({ length: length[row], horizon: horizon[row] });
    return (horizon[row] || !rules.horizon) && bar[row] + 1.3 * bars + 16 < symbol.bars;
  });
  return pick(nearest(symbol.focus ?? bar[late] ?? symbol.bars), true);
}

function connectSearch() {
  byId("goto").hidden = !clock.dated;
  byId("goto").onchange = ({ target }) => {
    // While a year is being typed, it is the year 2, then 20, then 200.
    if (target.value >= "1000") goToDay(target.valueAsNumber);
  };
  byId("kind").onchange = chooseKind;
}
