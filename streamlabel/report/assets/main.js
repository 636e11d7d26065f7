// Puts the page together.

const scopes = report.all ? [report.all, ...report.symbols] : report.symbols;
const chosenScope = () => scopes[byId("symbol").selectedIndex];

// With all symbols in scope, the chart has the `preferred` one.
function showScope(preferred = view.symbol) {
  const scope = chosenScope();
  const zone = report.zone ? `, ${report.zone}` : "";
  const amount = report.hasBars ? `${plural(scope.bars, "bar")}, ` : "";
  byId("extent").textContent = `${amount}${stamp(scope.span[0])} to ${stamp(scope.span[1])}${zone}`;
  for (const card of document.querySelectorAll("[data-needs-labels]")) card.hidden = !scope.labels;
  showHeadline(scope);
  byId("backtest").hidden = !report.backtest || scope !== scopes[0];
  if (!byId("backtest").hidden) drawEquity(report.backtest);
  showGrid(scope);
  showUnlabelled(scope);
  byId("call").replaceChildren(...callParts(report.call, scope));
  if (scope.labels) {
    drawOverTime(scope);
    drawDistributions(scope);
    showOutcomes(scope);
  }
  const charted = scope === report.all ? (preferred ?? report.symbols.find((s) => s.labels) ?? report.symbols[0]) : scope;
  if (charted !== view.symbol) return Promise.all([chartSymbol(charted), goToChosenDay()]);
  listChoices();
  if (view.picked >= 0) describePicked();
  return showBars(view.left, view.right);
}

function chooseFromTable(symbol) {
  byId("symbol").selectedIndex = scopes.indexOf(symbol);
  showScope();
  byId("symbol").focus();
  scrollTo(0, 0);
}

byId("waiting").hidden = true;
document.querySelector("main").hidden = false;
byId("rules").textContent = scopeSentence(scopes[0]);
byId("notes").append(...report.notes.map((note) => element("p", "note", note)));
byId("findings").append(...report.findings.map((finding) => element("p", "", finding)));
byId("findings-card").hidden = !report.findings.length;
byId("kind").append(...Object.keys(KINDS).map((name) => new Option(name)));
byId("symbol").append(...scopes.map((scope) => new Option(scope.name ?? `All ${whole(report.symbolCount)} symbols`)));
byId("choose").hidden = byId("symbols-card").hidden = !report.all;
byId("scope").classList.toggle("many", Boolean(report.all));
for (const legend of document.querySelectorAll("[data-legend]")) {
  const names = legend.dataset.legend === "classes" ? CLASSES : OUTCOMES;
  legend.append(...LEFT_TO_RIGHT.map((code) => key(code, names[code])));
}
if (report.all) showSymbols();
showSettings();
await showAddress();

connectChart(step);
connectSearch();
connectAddress();
byId("symbol").onchange = () => showScope();
matchMedia("screen and (prefers-color-scheme: dark)").onchange = () => showScope();
document.body.classList.add("ready");
