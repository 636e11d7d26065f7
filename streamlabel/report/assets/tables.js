// The tables.

function showOutcomes(scope) {
  const rows = [0, 2, 1].map((code) => {
    const own = scope.byOutcome[code];
    const returns = ["mean", "median", "worst", "best"].map((name) => (own ? move(own[name]) : "–"));
    return [key(code, OUTCOMES[code]), whole(scope.outcomes[code]), ...returns, own ? own.bars.toFixed(1) : "–"];
  });
  byId("by-outcome").replaceChildren(table(["", "labels", "mean", "median", "lowest", "highest", "mean bars"], rows));
}

// The name of the grid's cell whose call shows.
let chosenCell;

function showGrid(scope) {
  if (!report.grid) {
    byId("grid").parentNode.querySelector(".legend").hidden = true;
    byId("grid-note").textContent = report.hasBars
      ? "These windows may have their own widths or horizons, so there is nothing to vary."
      : "This needs the bars, and the state file no longer holds them all. Make a report from a file of bars to see it.";
    return;
  }
  byId("cell").replaceChildren();
  const { widths, horizons } = report.grid;
  const width = (multiple) => (multiple ? String(Number(multiple.toPrecision(4))) : "off");
  const rows = widths.map(([profit, stop], row) => [
    `${width(profit)} / ${width(stop)}`,
    ...horizons.map((horizon, column) => {
      const bar = balanceBar(scope.grid[row][column], "no complete entry");
      bar.classList.toggle("current", profit === rules.profit && stop === rules.stop && horizon === rules.horizon);
      const name = `profit ${width(profit)}, stop ${width(stop)}, horizon ${horizonText(horizon)}`;
      const show = () => showCell(name, scope.grid[row][column], callParts(report.grid.calls[row][column], scope));
      if (name === chosenCell) show();
      const cell = button(bar, show, name);
      cell.ariaLabel = `${name}. ${bar.title}`;
      return cell;
    }),
  ]);
  const headings = horizons.map((horizon) => (horizon ? horizonText(horizon) : "no timeout"));
  byId("grid").replaceChildren(table(["profit / stop", ...headings], rows));
  byId("grid-note").textContent =
    "Each cell counts the entries whose whole horizon lies within the data, so a longer horizon has fewer." +
    " The outlined one has this report's settings. Choose a cell for its call.";
}

function callParts(call, { narrowing }) {
  return ["python", "command"].filter((kind) => call[kind]).map((kind) => element("pre", "", call[kind] + narrowing[kind]));
}

function showCell(name, counts, parts) {
  chosenCell = name;
  const classes = LEFT_TO_RIGHT.map((code) => `${whole(counts[code])} (${CLASSES[code]})`);
  const figures = element("p", "soft", `${plural(sum(counts), "label")} on complete entries: ${classes.join(", ")}.`);
  byId("cell").replaceChildren(element("h3", "", `The labels with ${name}`), figures, ...parts);
}

const touchColumn = (name) => [name, (s) => s[name] / s.touches || 0, (s) => percent(s[name], s.touches)];

const commonestShare = ({ classes }) => (classes && sum(classes) ? Math.max(...classes) / sum(classes) : -1);

// Heading, the value to sort by, and the cell.
const SYMBOL_COLUMNS = [
  ["symbol", (s) => -report.symbols.indexOf(s), (s) => button(s.name, () => chooseFromTable(s))],
  ["bars", (s) => s.bars, (s) => (report.hasBars ? whole(s.bars) : "–")],
  ["labels", (s) => s.labels, (s) => whole(s.labels)],
  ["class balance", commonestShare, (s) => balanceBar(s.classes ?? [], s.isShort ? "too short to warm up" : "no labels")],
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

// Bars that opened no window. With signals that is most of them, and says nothing.
function barsWithoutWindow({ bars, leading, entryBars }) {
  if (!report.hasBars || opener === "signal") return [];
  const isPlain = isEveryBar && !rules.every;
  return [
    [isPlain ? "Bars before the first window, while volatility warmed up" : "Bars before the first event", leading],
    [isPlain ? "Bars with no side, or with volatility too low or warming up again" : "Bars with no event", bars - leading - entryBars],
  ].filter(([, count], place) => count || !place);
}

function showUnlabelled(scope) {
  const open = scope.windows.open ?? 0;
  const lacking = sum(Object.values(scope.windows));
  const reasons = Object.entries({ open, ...scope.windows }).map(([reason, count]) => [REASONS[reason], count]);
  const rows = [
    ...barsWithoutWindow(scope).map(([name, count]) => [name, whole(count), ""]),
    ...[...reasons, ["Labelled", scope.labels]].map(([name, count]) => [name, whole(count), percent(count, lacking + scope.labels)]),
  ];
  byId("unlabelled").replaceChildren(table(["", "count", `of ${opener}s`], rows));
  const symbols = scope === report.all ? report.symbols : [scope];
  if (opener === "signal") listUnlabelled("signals", "Signals without a label", symbols.flatMap(unlabelledOf), lacking);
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
}
