// Finding a label by kind, over one symbol or all.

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
  view.excuse = count ? "This symbol has no such label. Step to one that has." : "There is no such label.";
  if (chosenKind().count(view.symbol)) view.excuse = "This page has no room for these labels. Make a report with --only or --focus.";
  if (whyNoLabels(view.symbol)) view.excuse = `There are no labels: ${whyNoLabels(view.symbol)}.`;
}

function whyNoLabels(scope) {
  const bars = plural(scope.bars, "bar");
  if (scope.isShort) return `volatility cannot warm up on ${bars}. Lower span, or give volatility as a number`;
  const hasNoWindow = isEveryBar && !scope.entryBars;
  return report.whyNoLabels ?? (hasNoWindow ? `no window opened on ${bars}: volatility was warming up or too low, or they have no side` : null);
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

function chartNote(symbol) {
  const notes = [];
  if (view.crosses.length) notes.push(`A cross marks a ${opener} without a label.`);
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
  view.crosses = isEveryBar ? [] : [...symbol.unlabelled.bar].filter((_, row) => symbol.unlabelled.side[row]);
  view.explained = null;
  byId("day").replaceChildren();
  byId("focus-note").textContent = symbol.focusNote ?? "";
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
  byId("goto").onchange = goToChosenDay;
  byId("kind").onchange = chooseKind;
}
