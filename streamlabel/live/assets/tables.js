// The headline and the tables.

const SORTABLE = ["symbol", "age", "labels", "class balance", "refused"];
const NO_LABELS = "none since the start";

function ageText(seconds) {
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, n]) => Math.abs(seconds) >= 2 * n) ?? ["s", 1];
  return `${minus(whole(Math.round(seconds / length) || 0))} ${unit}`;
}

const timeText = (iso) => iso.replace("T00:00:00Z", "").replace("T", " ").slice(0, 19);

// A status has its time in whole seconds, so this is kept for the run, lest it flicker.
const starts = {};
const startOf = ({ run, time, uptime }) => (starts[run] ??= new Date(Date.parse(time) - uptime * SECOND).toISOString());

// Bars a second, since the state before.
function rateText(status, before) {
  if (before?.run !== status.run || status.uptime <= before.uptime) return "";
  return `${whole((status.counts.bars - before.counts.bars) / (status.uptime - before.uptime))} a second`;
}

function showHeadline({ status, totals }, before) {
  const { counts, labels } = status;
  const counted = sum(totals.classes);
  const isPart = counted !== labels.end;
  const part = `${whole(counted)} ${status.names.length > 1 ? "under these rules " : ""}since the start`;
  const notes = (...texts) => texts.filter(Boolean).join(", ");
  byId("headline").replaceChildren(
    tile("Labels", whole(labels.end), notes(isPart && part, `${whole(labels.end - labels.published)} not yet published`)),
    tile(isPart ? "Class balance since the start" : "Class balance", balanceBar(totals.classes, NO_LABELS), classLegend()),
    tile("Bars", whole(counts.bars), notes("since the start", rateText(status, before?.status))),
    tile("Symbols", whole(status.symbols), notes(`${whole(status.held)} with a bar held`, totals.idle && `${whole(totals.idle)} more idle`)),
    tile("Open windows", whole(totals.open), `${whole(totals.censored)} censored`),
    tile("Refused", whole(counts.refused), `${whole(counts.skipped)} skipped`),
  );
}

function volatilityText({ time, volatility, bars, idle }) {
  if (idle) return "idle";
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
    ...(row.idle ? ["–", "–"] : [whole(sum(row.classes)), balanceBar(row.classes, NO_LABELS)]),
    whole(row.refused?.count ?? 0),
    reasonCell(row),
  ];
}

function reasons(...texts) {
  const text = texts.filter(Boolean).join("; ");
  return text ? element("span", "reason", text) : "";
}

function reasonCell({ unlabelled, refused, notes, idle }) {
  if (unlabelled) return reasons(`${unlabelled.cause}. ${unlabelled.remedy}`);
  return reasons(idle && "no bar has come for max_idle", refused?.reason, ...notes);
}

// In a narrow window a row wraps, and each cell then shows its column's name.
function showTable(id, names, rows, headings = names) {
  replaceTable(id, headings, rows);
  for (const cell of byId(id).querySelectorAll("td")) cell.dataset.name = names[cell.cellIndex];
}

function heading(name) {
  if (!SORTABLE.includes(name)) return name;
  const isSorted = request.sort === name;
  const arrow = isSorted ? (request.reverse ? " ↑" : " ↓") : "";
  return button(name + arrow, () => ask({ sort: name, reverse: isSorted && !request.reverse }), `sort by ${name}`);
}

function showSymbols({ symbols: { rows, found }, status }) {
  const names = ["symbol", "last bar", "age", "close", "volatility", "open", "labels", "class balance", "refused", "reason"];
  showTable("symbols", names, rows.map(symbolCells), names.map(heading));
  byId("since").textContent = `counted since the start, at ${timeText(startOf(status))}`;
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
  const figures = [scores.model, scores.majority, scores.last_label].map(text);
  return [span, verdict, marginText(scores), scores.metric, whole(scores.scored), ...figures];
}

function learnerRows(learner) {
  const { model, online, problem, time, total, rolling } = learner;
  if (learner.is_last_will) return [[model, "offline", ...Array(8).fill(""), reasons(problem, "it left no scores")]];
  return Object.entries({ "all so far": total, recent: rolling }).map(([span, scores]) => [
    model,
    learnerState(learner),
    ...scoreCells(span, scores),
    reasons(
      problem,
      !online && `these scores are from ${timeText(time)}`,
      scores.reason && `${whole(scores.in_sample)} labels are left out: ${scores.reason}`,
    ),
  ]);
}

function showLearners(learners) {
  byId("learners-card").hidden = !learners.length;
  const names = ["learner", "state", "span", "verdict", "margin", "score", "labels", "model", "majority", "last label", "note"];
  showTable("learners", names, learners.flatMap(learnerRows));
}
