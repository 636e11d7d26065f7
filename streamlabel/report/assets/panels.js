// The headline figures and the small charts. `scope` is one symbol's figures, or those of all.

function scopeSentence(scope) {
  const own = report.ownTerms ? " A bar or signal may have its own widths and horizon." : "";
  const touching = scope.closesOnly ? " Only closes touch a barrier." : " Highs and lows count as touches.";
  return rulesSentence() + own + (rules.profit || rules.stop ? touching : "");
}

function showHeadline(scope) {
  const open = `${whole(scope.windows.open ?? 0)} still open`;
  if (!scope.labels) return byId("headline").replaceChildren(tile("Labels", "0", whyNoLabels(scope) ? `because ${whyNoLabels(scope)}.` : open));
  const touchTile = (name, field, meaning) =>
    tile(name, percent(scope[field], scope.touches), scope.closesOnly ? "only closes count" : `${whole(scope[field])} ${meaning}`);
  const weighed = "effective" in scope;
  byId("headline").replaceChildren(
    tile("Labels", whole(scope.labels), `${open}; ${whole(sum(scope.classes))} on complete entries`),
    tile("Class balance", balanceBar(scope.classes, "no complete entry"), classLegend()),
    tile(
      "Effective sample size",
      weighed ? whole(scope.effective) : "–",
      weighed ? `mean uniqueness ${threeDigits(scope.effective / scope.labels)}` : "needs weights = true in the service",
    ),
    tile("Median holding", plural(scope.medianBars, "bar"), `mean ${tenths(meanHolding(scope))}`),
    touchTile("Ambiguous touches", "ambiguous", "reached both barriers in one bar"),
    touchTile("Gapped touches", "gapped", "opened beyond the barrier"),
  );
}

const meanHolding = (scope) => sum(scope.byOutcome.map((own, code) => (own?.bars ?? 0) * scope.outcomes[code])) / scope.labels;

function drawOverTime({ overTime: { edges, counts, period }, classes }) {
  const starts = edges.slice(0, -1);
  const totals = starts.map((_, i) => sum(counts.map((own) => own[i])));
  const widths = starts.map((start, i) => edges[i + 1] - start);
  const traces = LEFT_TO_RIGHT.map((code) => ({
    type: "bar",
    name: CLASSES[code],
    x: clock.dated ? starts.map((start) => isoText(start).slice(0, -1)) : starts,
    y: counts[code].map((count, i) => (totals[i] ? count / totals[i] : null)),
    width: widths.map((width) => 0.9 * width),
    offset: widths.map((width) => 0.05 * width),
    customdata: counts[code].map((count, i) => `${whole(count)} of ${whole(totals[i])}`),
    hovertemplate: "%{y:.1%}, %{customdata}",
    marker: { color: colour(OUTCOMES[code]), line: { width: 0 } },
  }));
  draw("over-time", traces, {
    barmode: "stack",
    hovermode: "x unified",
    margin: { l: 48, r: 8, t: 8, b: 36 },
    xaxis: { type: clock.dated ? "date" : "linear" },
    yaxis: { tickformat: ".0%", range: [0, 1], dtick: 0.25 },
  });
  const overall = LEFT_TO_RIGHT.map((code) => `${percent(classes[code], sum(classes))} (${CLASSES[code]})`);
  byId("over-time-note").textContent = `By the time of entry, ${/^\d/.test(period) ? "" : "one "}${period} to a column. Over the whole period: ${overall.join(", ")}.` +
    " Classes are counted on complete entries, whose whole horizon lies within the data: of the others, only the quick have a label.";
}

function drawEquity({ time, equity, drawdowns, sharpe, tValue, verdict }) {
  const figure = (value) => (value === null ? "–" : minus(value.toFixed(2)));
  const ratio = clock.dated ? "Sharpe ratio" : "Sharpe ratio for one bar";
  byId("backtest-verdict").replaceChildren(
    element("b", "", verdict[0].toUpperCase() + verdict.slice(1)),
    `: t-value ${figure(tValue)}, ${ratio} ${figure(sharpe)}, return ${move(equity.at(-1) - 1)}, greatest drawdown ${size(Math.max(...drawdowns))}.`,
  );
  const x = clock.dated ? time.map((own) => isoText(own).slice(0, -1)) : time;
  const trace = (name, y, ink) => ({ name, x, y, mode: "lines", line: { color: colour(ink), width: 1.5 } });
  const below = { yaxis: "y2", fill: "tozeroy", fillcolor: tint("stop", 0.2), hovertemplate: "%{y:.2%}" };
  draw("equity", [{ ...trace("equity", equity, "accent"), hovertemplate: "%{y:.4f}" }, { ...trace("drawdown", drawdowns, "stop"), ...below }], {
    hovermode: "x unified",
    hoversubplots: "axis",
    margin: { l: 64, r: 8, t: 8, b: 36 },
    xaxis: { type: clock.dated ? "date" : "linear", anchor: "y2" },
    yaxis: { domain: [0.36, 1], title: axisTitle("equity") },
    yaxis2: { domain: [0, 0.28], title: axisTitle("drawdown"), autorange: "reversed", tickformat: "~%", gridcolor: colour("rule"), zeroline: false, fixedrange: true },
  });
}

// Returns a sentence on the outliers, which the end bins take in.
function drawHistogram(id, { low, width, counts, beyond }, xaxis) {
  const traces = LEFT_TO_RIGHT.map((code) => ({
    type: "bar",
    name: OUTCOMES[code],
    x: counts[code].map((_, bin) => low + (bin + 0.5) * width),
    y: counts[code],
    width: 0.88 * width,
    hovertemplate: "%{y:,}",
    marker: { color: colour(OUTCOMES[code]), line: { width: 0 } },
  }));
  draw(id, traces, { barmode: "stack", hovermode: "x unified", xaxis, yaxis: { nticks: 6 } });
  return sum(beyond) ? ` The end columns include ${plural(sum(beyond), "label")} from further out.` : "";
}

function drawDistributions(scope) {
  byId("uniqueness").parentNode.hidden = !scope.uniqueness;
  byId("holding").parentNode.classList.toggle("wide", !scope.uniqueness);
  const few = scope.holding.counts[0].length <= 16;
  byId("holding-note").textContent =
    "Bars from entry to the bar that resolved the window." +
    drawHistogram("holding", scope.holding, { title: axisTitle("bars held"), ...(few && { dtick: 1 }) });

  const paid = rules.events === "signal" || rules.cost ? ` ${percent(scope.meta, scope.labels)} made money after cost (meta = 1).` : "";
  const [worst, best] = scope.excursions?.map(move) ?? [];
  const excursions = scope.excursions ? ` On average a window went as low as ${worst} (mae) and as high as ${best} (mfe).` : "";
  const format = inPoints ? {} : { tickformat: "~%" };
  byId("returns-note").textContent =
    `From entry to exit, times the side, before cost.${paid}${excursions}` +
    drawHistogram("returns", scope.returns, { title: axisTitle(`${rules.returns} return`), ...format });

  if (!scope.uniqueness) return;
  byId("uniqueness-note").textContent =
    "The share of its window that a label has to itself. Overlapping windows see the same returns, so" +
    ` in training ${whole(scope.labels)} labels weigh as much as ${whole(scope.effective)} that do not overlap.` +
    " That is no count of independent trials, so it cannot tell skill from luck." +
    (report.symbolCount > 1 ? " Overlap is counted within a symbol, not between symbols." : "") +
    drawHistogram("uniqueness", scope.uniqueness, { title: axisTitle("uniqueness") });
}
