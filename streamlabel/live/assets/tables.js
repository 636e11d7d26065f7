// The headline and the tables.

// What the page asks the service for.
const request = { name: "", symbol: "", find: "", sort: "symbol", reverse: false };
const SORTABLE = ["symbol", "age", "labels", "class balance", "refused"];

function ageText(seconds) {
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, n]) => Math.abs(seconds) >= 2 * n) ?? ["s", 1];
  return `${minus(whole(Math.round(seconds / length) || 0))} ${unit}`;
}

const timeText = (iso) => iso.replace("T00:00:00Z", "").replace("T", " ").slice(0, 19);

// Bars a second, since the state before.
function rateText(status, before) {
  if (before?.run !== status.run || status.uptime <= before.uptime) return "";
  return `${whole((status.counts.bars - before.counts.bars) / (status.uptime - before.uptime))} a second`;
}

function showHeadline({ status, totals }, before) {
  const { counts, labels } = status;
  byId("headline").replaceChildren(
    tile("Labels", whole(sum(totals.classes)), `${whole(labels.end - labels.published)} not yet published`),
    tile("Class balance", balanceBar(totals.classes), classLegend()),
    tile("Bars", whole(counts.bars), rateText(status, before?.status)),
    tile("Symbols", whole(status.symbols), `${whole(status.held)} with a bar held`),
    tile("Open windows", whole(totals.open), `${whole(totals.censored)} censored`),
    tile("Refused", whole(counts.refused), `${whole(counts.skipped)} skipped`),
  );
}

function volatilityText({ time, volatility, bars }) {
  if (time === null) return "–";
  return volatility === null ? `warming up, ${plural(bars, "bar")}` : size(volatility);
}

function symbolCells(row) {
  const name = button(row.symbol, () => ask({ symbol: row.symbol }), `show ${row.symbol}`);
  name.setAttribute("aria-current", row.symbol === request.symbol);
  const digits = row.volatility ? digitsToShow(row.close, row.volatility * (inPoints ? 1 : row.close)) : PRICE_DIGITS;
  const last = row.time === null ? ["–", "–", "–"] : [timeText(row.time), ageText(row.age), price(row.close, digits)];
  return [
    name,
    ...last,
    volatilityText(row),
    whole(row.open_windows),
    whole(sum(row.classes)),
    balanceBar(row.classes),
    whole(row.refused?.count ?? 0),
    reasonCell(row),
  ];
}

function reasonCell({ unlabelled, refused }) {
  const text = unlabelled ? `${unlabelled.cause}. ${unlabelled.remedy}` : refused?.reason;
  return text ? element("span", "reason", text) : "";
}

function heading(name) {
  if (!SORTABLE.includes(name)) return name;
  const isSorted = request.sort === name;
  const arrow = isSorted ? (request.reverse ? " ↑" : " ↓") : "";
  return button(name + arrow, () => ask({ sort: name, reverse: isSorted && !request.reverse }), `sort by ${name}`);
}

function showSymbols({ rows, found }) {
  const names = ["symbol", "last bar", "age", "close", "volatility", "open", "labels", "class balance", "refused", "reason"];
  replaceTable("symbols", names.map(heading), rows.map(symbolCells));
  const none = request.find ? "No symbol has that in its name." : "No bar has come yet.";
  const some = rows.length < found ? `${whole(rows.length)} of ${whole(found)} symbols; search or sort for the others. ` : "";
  byId("symbols-note").textContent = found ? `${some}Choose a symbol to chart it.` : none;
}

function learnerState({ online, catching_up: behind, drifting }) {
  if (!online) return "offline";
  return (behind ? "catching up" : "live") + (drifting ? ", drifting" : "");
}

function marginText({ metric, margin, error, judged, scored }) {
  if (error === null || margin === null) return "–";
  const isAccuracy = metric === "accuracy";
  const size = (value) => (isAccuracy ? (100 * value).toFixed(2) : threeDigits(value));
  const text = `${margin < 0 ? "−" : "+"}${size(Math.abs(margin))} ± ${size(error)}${isAccuracy ? " points" : ""}`;
  return judged < scored ? `${text}, on the last ${whole(judged)}` : text;
}

function scoreCells(span, scores) {
  const text = (value) => (value === null ? "–" : scores.metric === "accuracy" ? percent(value, 1) : threeDigits(value));
  const verdict = element("b", "verdict", scores.verdict);
  verdict.dataset.verdict = scores.verdict;
  if (scores.reason) verdict.title = `${whole(scores.in_sample)} labels are left out: ${scores.reason}`;
  const figures = [scores.model, scores.majority, scores.last_label].map(text);
  return [span, verdict, marginText(scores), scores.metric, whole(scores.scored), ...figures];
}

function showLearners(learners) {
  byId("learners-card").hidden = !learners.length;
  const rows = learners.flatMap((learner) =>
    Object.entries({ "all so far": learner.total, recent: learner.rolling }).map(([span, scores]) => [
      learner.model,
      learnerState(learner),
      ...scoreCells(span, scores),
    ]),
  );
  const names = ["learner", "state", "span", "verdict", "margin", "score", "labels", "model", "majority", "last label"];
  replaceTable("learners", names, rows);
}
