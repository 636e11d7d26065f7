// Going to a day, and why a day, a signal or a window has no label.

const MOST_LISTED = 200;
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
  warmup: "Too early: before the bars, or while there was no volatility",
  waiting: "No bar follows the signal",
  repeat: "The signal repeats another",
  no_side: "The signal has no side",
};

const isEveryBar = rules.events === "every_bar";
const opener = rules.events === "signal" ? "signal" : "window";
const dateText = (time) => isoText(time).slice(0, 10);

// A symbol's signals and windows without a label, as far as the page holds them.
function unlabelledOf(symbol) {
  const { bar, time, side, reason } = symbol.unlabelled;
  return Array.from(bar, (_, row) => ({ symbol, bar: bar[row], time: time[row], side: side[row], reason: report.reasons[reason[row]] }));
}

// A signal may have an hour, though the bars have none.
const timeOf = ({ time }) => stamp(time, Math.max(clock.length, stampLength([time])));

function explain(entry) {
  view.explained = entry ? { bar: entry.bar, text: `no label: ${entry.reason}` } : null;
}

function showNoLabel(excuse, bar) {
  view.picked = -1;
  view.excuse = excuse;
  describePicked();
  return showBars(bar - 20, bar + 20);
}

function goToUnlabelled(entry) {
  if (entry.symbol !== view.symbol) useSymbol(entry.symbol);
  explain(entry);
  showNoLabel(`The ${opener} of ${timeOf(entry)} has no label. ${REASONS[entry.reason]}.`, entry.bar);
  byId("price").scrollIntoView({ block: "center" });
}

// A line for each, whose time is a button that shows it on the chart. Those with a side come first.
function listUnlabelled(id, heading, entries, total = entries.length) {
  const shown = entries.toSorted((a, b) => !a.side - !b.side || a.time - b.time).slice(0, MOST_LISTED);
  const lines = shown.map((entry) => {
    const terms = [report.all && entry.symbol.name, entry.side && (entry.side > 0 ? "long" : "short")].filter(Boolean);
    return element("li", "", button(timeOf(entry), () => goToUnlabelled(entry)), ` ${[terms.join(", "), REASONS[entry.reason]].filter(Boolean).join(". ")}.`);
  });
  const some = shown.length < total ? ` (${whole(shown.length)} of ${whole(total)})` : "";
  byId(id).replaceChildren(...(lines.length ? [element("h3", "", heading + some), element("ul", "unlabelled", ...lines)] : []));
}

// The candles that begin on the day are `first` up to `last`, and its bars `start` up to `end`.
function dayAt(time) {
  const { candle, bars } = view.symbol;
  const [first, last] = [time, time + DAY].map((edge) => bisect(candle.time, edge));
  const [start, end] = [first, last].map((i) => candle.bar[i] ?? bars);
  // Merged bars of the day before may reach into this one.
  const from = start - candle.bar[first - 1] > 1 ? first - 1 : first;
  return { time, start, end, hasBars: from < last, dropped: sum(candle.dropped.subarray(from, last)), has: (bar) => bar >= start && bar < end };
}

function whyNoLabel(day, unlabelled) {
  const { box, leading, listed, windows } = view.symbol;
  const advice = `make a report with --focus ${dateText(day.time)}${report.all ? view.symbol.narrowing.command : ""}`;
  if (day.dropped) return `This page has no room for all of that day's labels: ${advice}`;
  if (box.bar.some(day.has)) return `None of that day's labels is among "${byId("kind").value}".`;
  if (unlabelled.length) return "The reason is below.";
  if (!day.hasBars) return `There is no bar on that day.${opener === "signal" ? " A signal enters on the next bar." : ""}`;
  if (listed < sum(Object.values(windows))) return `This page has no room for every ${opener} without a label: ${advice}`;
  if (opener === "signal") return "No signal entered on that day.";
  if (!isEveryBar) return day.end <= leading ? "That day is before the first CUSUM event." : "That day has no CUSUM event.";
  if (day.end <= leading) return "That day is before the first window: volatility was warming up.";
  return "No window opened on that day: its bars have no side, or volatility was too low or warming up again.";
}

function goToChosenDay() {
  // While a year is being typed, it is the year 2, then 20, then 200.
  if (byId("goto").value < "1000") return;
  const day = dayAt(byId("goto").valueAsNumber);
  const unlabelled = unlabelledOf(view.symbol).filter(({ time, bar }) => (time >= day.time && time < day.time + DAY) || day.has(bar));
  listUnlabelled("day", `Without a label on ${dateText(day.time)}`, unlabelled);
  explain(unlabelled.find(({ side }) => side) ?? unlabelled[0]);
  const row = view.choices.find((row) => day.has(view.symbol.box.bar[row]));
  if (row !== undefined) return pick(row, true);
  return showNoLabel(`No label to show for ${dateText(day.time)}. ${whyNoLabel(day, unlabelled)}`, view.explained?.bar ?? day.start);
}
