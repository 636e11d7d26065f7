// The picked label, and the panel that describes it.

function story(box) {
  const outcome = OUTCOMES[box.outcome];
  const after = `After ${plural(box.bars, "bar")}`;
  const barrier = outcome === "stop" && rules.trail ? "trailing stop" : `${outcome} barrier`;
  const tested = quoteOf(view.symbol, box) || "price";
  if (Number.isNaN(box.entry)) return "It enters at the next bar's open.";
  if (outcome === "open") return `${after} it has touched no barrier, and has time left.`;
  if (box.wait) return `${after} the deadline passed with no barrier touched, so the exit is the last close before it.`;
  if (outcome === "timeout") return `${after} the window ran out with no barrier touched, so the exit is the close.`;
  if (view.symbol.closesOnly) return `${after} the ${tested} closed at or beyond the ${barrier}.`;
  if (box.gapped) return `${after} the ${tested} opened beyond the ${barrier}, so the exit is the open.`;
  if (rules.trail && trailingSteps(box).closedBeyond) return `${after} the ${tested} moved the trailing stop, and then closed beyond it.`;
  if (box.ambiguous) return `${after} one bar reached both barriers. The tie setting gave it to the ${outcome}.`;
  return `${after} the ${tested} reached the ${barrier} first.`;
}

function factsOf(box) {
  const start = view.symbol.candle.time[candleAt(view.symbol, box.bar)];
  const digits = digitsFor(box);
  const level = (name) => [name, price(box[name], digits)];
  const side = ["side", box.side > 0 ? "long" : "short"];
  const volatility = ["volatility", size(box.volatility)];
  const known = start + box.duration + box.wait;
  if (Number.isNaN(box.entry)) return [["start", stamp(start)], side, volatility];
  if (box.outcome === OPEN) return [["start", stamp(start)], side, ...["entry", "upper", "lower"].map(level), volatility];
  return [
    ["start", stamp(start)],
    ["end", stamp(start + box.duration)],
    ...(box.wait ? [["known", stamp(known, Math.max(clock.length, stampLength([box.wait])))]] : []),
    side,
    ...["entry", "exit", "upper", "lower"].map(level),
    ["ret", move(box.ret)],
    ...["mae", "mfe"].filter((name) => Number.isFinite(box[name])).map((name) => [name, move(box[name])]),
    ["score", signed(box.score, minus(box.score.toFixed(2)))],
    volatility,
    ...(Number.isFinite(box.uniqueness) ? [["uniqueness", threeDigits(box.uniqueness)]] : []),
  ];
}

function describePicked() {
  byId("zoom-box").disabled = view.picked < 0;
  if (view.picked < 0) return byId("picked").replaceChildren(element("p", "note", view.excuse));
  const box = boxAt(view.picked);
  const outcome = OUTCOMES[box.outcome];
  const verdict = box.outcome === OPEN ? "open" : `${outcome}, label ${signed(box.label, minus(String(box.label)))}`;
  const place = view.choices.indexOf(view.picked);
  byId("picked").replaceChildren(
    element("p", `verdict key ${outcome}`, verdict),
    element("p", "story", story(box)),
    table(null, factsOf(box).map(([name, value]) => [element("span", "soft", name), value])),
    element("p", "note", `${whole(place + 1)} of ${whole(view.choices.length)} on this chart${view.remark}`),
  );
}

// As far as its vertical barrier, unless that is so distant that the path would shrink to nothing.
const reach = (box) => Math.max(box.length, Math.min(box.horizon, 8 * box.length + 120));

function frameBox() {
  if (view.picked < 0) return showBars(0, view.symbol.bars);
  const box = boxAt(view.picked);
  const room = Math.max(16, 0.3 * reach(box));
  return showBars(box.bar - room, box.bar + reach(box) + room);
}

// The view stays put while the box is whole in it and large enough to read.
function pick(row, reframe = false) {
  view.picked = row;
  describePicked();
  if (row < 0 || reframe) return frameBox();
  const box = boxAt(row);
  const inView = box.bar > view.left + 1 && box.bar + reach(box) < view.right - 1;
  return inView && view.right - view.left < 20 * Math.max(reach(box), 5) ? drawPrices() : frameBox();
}

function pickByHand(row, reframe) {
  view.byHand = row >= 0;
  return pick(row, reframe);
}

function nearest(bar) {
  const starts = view.symbol.box.bar;
  return view.choices.reduce(
    (best, row) => (best < 0 || Math.abs(starts[row] - bar) < Math.abs(starts[best] - bar) ? row : best),
    -1,
  );
}

// The choice before or after the picked one; with none picked, the first from the view's middle.
function neighbour(by) {
  if (view.picked >= 0) return view.choices[view.choices.indexOf(view.picked) + by];
  const isAhead = (row) => by * (view.symbol.box.bar[row] - (view.left + view.right) / 2) >= 0;
  return by > 0 ? view.choices.find(isAhead) : view.choices.findLast(isAhead);
}
