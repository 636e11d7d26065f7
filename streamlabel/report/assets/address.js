// The address holds what the reader chose, so that a reload or a link shows the same.

const startOf = (row) => view.symbol.candle.time[candleAt(view.symbol, view.symbol.box.bar[row])];

function writeAddress() {
  const choices = {
    symbol: report.all && chosenScope().name,
    chart: chosenScope() === report.all && view.symbol.name,
    kind: byId("kind").selectedIndex && byId("kind").value,
    date: byId("goto").value,
    label: view.picked >= 0 && String(startOf(view.picked)),
    rules: chosenCell,
  };
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`);
}

// Whatever this page lacks is ignored, since it may have been written anew from other bars.
async function showAddress() {
  const asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const named = (name) => report.symbols.find((symbol) => symbol.name === name);
  byId("symbol").selectedIndex = Math.max(0, scopes.indexOf(named(asked.symbol)));
  byId("kind").selectedIndex = Math.max(0, Object.keys(KINDS).indexOf(asked.kind));
  byId("goto").value = clock.dated && /^\d{4}-\d\d-\d\d$/.test(asked.date) ? asked.date : "";
  chosenCell = asked.rules;
  view.symbol = null;
  await showScope(named(asked.chart));
  const row = view.choices.find((row) => String(startOf(row)) === asked.label);
  if (row !== undefined) await pick(row, true);
}

function connectAddress() {
  for (const type of ["change", "click", "keyup"]) addEventListener(type, writeAddress);
  onhashchange = showAddress;
}
