// The tables.

function showOutcomes(scope) {
  const rows = [0, 2, 1].map((code) => {
    const own = scope.byOutcome[code];
    const returns = ["mean", "median", "worst", "best"].map((name) => (own ? move(own[name]) : "–"));
    return [key(code, OUTCOMES[code]), whole(scope.outcomes[code]), ...returns, own ? own.bars.toFixed(1) : "–"];
  });
  byId("by-outcome").replaceChildren(table(["", "labels", "mean", "median", "lowest", "highest", "mean bars"], rows));
}

function showGrid(scope) {
  if (!report.grid) {
    byId("grid").parentNode.querySelector(".legend").hidden = true;
    byId("grid-note").textContent = report.hasBars
      ? "These windows may have their own widths or horizons, so there is nothing to vary."
      : "This needs the bars, and the state file no longer holds them all. Make a report from a file of bars to see it.";
    return;
  }
  const { widths, horizons } = report.grid;
  const width = (multiple) => (multiple ? String(Number(multiple.toPrecision(4))) : "off");
  const rows = widths.map(([profit, stop], row) => [
    `${width(profit)} / ${width(stop)}`,
    ...horizons.map((horizon, column) => {
      const bar = balanceBar(scope.grid[row][column], "no complete entry");
      bar.classList.toggle("current", profit === rules.profit && stop === rules.stop && horizon === rules.horizon);
      const name = `profit ${width(profit)}, stop ${width(stop)}, horizon ${horizonText(horizon)}`;
      const cell = button(bar, () => showCell(name, report.grid.calls[row][column]), name);
      cell.ariaLabel = `${name}. ${bar.title}`;
      return cell;
    }),
  ]);
  const headings = horizons.map((horizon) => (horizon ? horizonText(horizon) : "no timeout"));
  byId("grid").replaceChildren(table(["profit / stop", ...headings], rows));
  byId("grid-note").textContent =
    `Each cell counts the same ${whole(sum(scope.grid[0][0]))} entries, which are complete under the longest horizon.` +
    " The outlined one has this report's settings. Choose a cell for its call.";
}

function callParts({ python, command }) {
  return [python, command].filter(Boolean).map((text) => element("pre", "", text));
}

function showCell(name, call) {
  byId("cell").replaceChildren(element("h3", "", `The labels with ${name}`), ...callParts(call));
}

const touchColumn = (name) => [name, (s) => s[name] / s.touches || 0, (s) => percent(s[name], s.touches)];

const commonestShare = ({ classes }) => (classes && sum(classes) ? Math.max(...classes) / sum(classes) : -1);

// Heading, the value to sort by, and the cell.
const SYMBOL_COLUMNS = [
  ["symbol", (s) => -report.symbols.indexOf(s), (s) => button(s.name, () => chooseFromTable(s))],
  ["bars", (s) => s.bars, (s) => (report.hasBars ? whole(s.bars) : "–")],
  ["labels", (s) => s.labels, (s) => whole(s.labels)],
  ["class balance", commonestShare, (s) => balanceBar(s.classes ?? [])],
  ["effective size", (s) => s.effective ?? 0, (s) => ("effective" in s ? whole(s.effective) : "–")],
  ["median bars", (s) => s.medianBars ?? 0, (s) => (s.labels ? tenths(s.medianBars) : "–")],
  touchColumn("ambiguous"),
  touchColumn("gapped"),
  ["open", (s) => s.windows.open ?? 0, (s) => whole(s.windows.open ?? 0)],
];

function showSymbols(sorted = 0, direction = 1) {
  const rank = SYMBOL_COLUMNS[sorted][1];
  const headings = SYMBOL_COLUMNS.map(([name], column) => {
    const again = column === sorted;
    const arrow = again && column ? (direction > 0 ? " ↓" : " ↑") : "";
    return button(name + arrow, () => showSymbols(column, again ? -direction : 1), `sort by ${name}`);
  });
  const symbols = report.symbols.toSorted((a, b) => direction * (rank(b) - rank(a)));
  replaceTable("symbols", headings, symbols.map((s) => SYMBOL_COLUMNS.map(([, , cell]) => cell(s))));
  const some = report.symbols.length < report.symbolCount;
  byId("symbols-note").textContent =
    "Click a heading to sort, or a symbol to see it alone. Class balance sorts by the share of the commonest class." +
    (some ? ` These are the ${whole(report.symbols.length)} with the most bars; the totals count all ${whole(report.symbolCount)}.` : "");
}

const REASONS = {
  open: "Still open where the data ends",
  gap: "Censored: bars were missing",
  misprint: "Censored: a bar was a misprint",
  split: "Censored: a step may be an unlisted split",
  revised: "Censored: a bar was revised after it had counted",
  idle: "Censored: the symbol was idle too long",
  closed: "Censored: the symbol was closed",
  empty: "Censored: no bar came before the deadline",
  crossed: "Censored: a barrier's price was on the wrong side of the entry",
  warmup: "Signals while volatility warmed up",
  waiting: "Signals that no bar follows",
  repeat: "Signals that repeat another",
  no_side: "Signals without a side",
};

function showUnlabelled(scope) {
  const open = scope.windows.open ?? 0;
  const everyBar = rules.events === "every_bar" && !rules.every;
  const fromBars = [
    [everyBar ? "Before the first window, while volatility warmed up" : "Before the first event", scope.leading],
    [everyBar ? "No window: no side, or volatility too low or warming up again" : "No event on the bar", scope.bars - scope.leading - scope.entryBars],
  ];
  const rows = [
    ...(report.hasBars ? fromBars.filter(([, count], place) => count || !place) : []),
    ...Object.entries({ open, ...scope.windows }).map(([reason, count]) => [REASONS[reason] ?? `Censored: ${reason}`, count]),
    ["Labelled", scope.labels],
  ];
  const total = sum(rows.map(([, count]) => count));
  byId("unlabelled").replaceChildren(
    table(["", "count", "share"], rows.map(([name, count]) => [name, whole(count), percent(count, total)])),
  );
  const named = (cells) => (scope === report.all ? cells : cells.slice(1));
  const oldest = scope.oldestOpen.map(([name, start, bars, entry, upper, lower]) => {
    const levels = [entry, upper, lower].map((level) => price(level, digitsFor({ entry, upper, lower })));
    return named([name, stamp(start), whole(bars), ...(entry === null ? ["next open", "–", "–"] : levels)]);
  });
  const heading = element("h3", "", open > oldest.length ? `The ${oldest.length} oldest open windows` : "Open windows");
  byId("open").replaceChildren(...(open ? [heading, table(named(["symbol", "start", "bars", "entry", "upper", "lower"]), oldest)] : []));
}

function showSettings() {
  const all = Object.entries(report.settings).filter(([, { value }]) => value !== null && String(value));
  const rows = all.map(([name, { value, changed, meaning }]) => [name, element(changed ? "b" : "span", "", String(value)), meaning]);
  byId("settings").replaceChildren(table(null, rows));
  byId("call").replaceChildren(...callParts(report.call));
}
