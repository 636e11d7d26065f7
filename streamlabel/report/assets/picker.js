// Picking a label: by click, key, date or kind; and the panel that tells its story.

const KINDS = {
  "All labels": () => true,
  Profits: (box, row) => box.outcome[row] === 0,
  Stops: (box, row) => box.outcome[row] === 1,
  Timeouts: (box, row) => box.outcome[row] === 2,
  Ambiguous: (box, row) => box.ambiguous[row],
  Gapped: (box, row) => box.gapped[row],
};

function story(box) {
  const outcome = OUTCOMES[box.outcome];
  const after = `After ${plural(box.bars, "bar")}`;
  if (outcome === "timeout") return `${after} the window ran out with no barrier touched, so the exit is the close.`;
  if (view.symbol.closesOnly) return `${after} the price closed at or beyond the ${outcome} barrier.`;
  if (box.gapped) return `${after} the price opened beyond the ${outcome} barrier, so the exit is the open.`;
  if (box.ambiguous) return `${after} one bar reached both barriers. The tie setting gave it to the ${outcome}.`;
  return `${after} the price reached the ${outcome} barrier first.`;
}

function describePicked() {
  const place = view.choices.indexOf(view.picked);
  byId("previous").disabled = place <= 0;
  byId("next").disabled = place === view.choices.length - 1;
  byId("zoom-box").disabled = place < 0;
  if (place < 0) return byId("picked").replaceChildren(element("p", "note", "There is no such label on this chart."));
  const box = boxAt(view.picked);
  const start = view.symbol.candle.time[candleAt(view.symbol, box.bar)];
  const outcome = OUTCOMES[box.outcome];
  const facts = [
    ["start", stamp(start)],
    ["end", stamp(start + box.duration)],
    ["side", box.side > 0 ? "long" : "short"],
    ...["entry", "exit", "upper", "lower"].map((name) => [name, price(box[name])]),
    ["ret", move(box.ret)],
    ["score", signed(box.score, minus(box.score.toFixed(2)))],
    ["volatility", size(box.volatility)],
    ...("uniqueness" in box ? [["uniqueness", threeDigits(box.uniqueness)]] : []),
  ];
  byId("picked").replaceChildren(
    element("p", `verdict key ${outcome}`, `${outcome}, label ${signed(box.label, minus(String(box.label)))}`),
    element("p", "story", story(box)),
    table(null, facts.map(([name, value]) => [element("span", "soft", name), value])),
    element("p", "note", `${whole(place + 1)} of ${whole(view.choices.length)} on this chart`),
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

function nearest(bar) {
  const starts = view.symbol.box.bar;
  return view.choices.reduce(
    (best, row) => (best < 0 || Math.abs(starts[row] - bar) < Math.abs(starts[best] - bar) ? row : best),
    -1,
  );
}

function step(by) {
  const row = view.choices[view.choices.indexOf(view.picked) + by];
  if (row !== undefined) pick(row);
}

function listChoices() {
  const { box } = view.symbol;
  const wanted = KINDS[byId("kind").value];
  view.choices = [...box.bar.keys()].filter((row) => wanted(box, row));
}

function chartNote(symbol) {
  const notes = [];
  if (symbol.candles < symbol.bars) {
    notes.push(
      `This history is long, so ${whole(symbol.boxes)} of its ${whole(symbol.labels)} labels can be picked, in stretches` +
        " of single bars. Between those, bars are merged and keep their high and low. The figures count every" +
        ` label. For more detail, make a report with ${report.all ? "--only SYMBOL" : "--focus TIME"}.`,
    );
  }
  if (!report.hasBars) notes.push("A state file holds no bars: the line joins the entry and exit prices that it has.");
  if (report.adjusted) notes.push("Prices here are adjusted for later splits and dividends.");
  return notes.join(" ");
}

function chartSymbol(symbol) {
  view.symbol = symbol;
  byId("charted").textContent = report.symbolCount > 1 ? symbol.name : "";
  byId("chart-note").textContent = chartNote(symbol);
  if (report.dated) [byId("goto").min, byId("goto").max] = symbol.span.map((time) => isoText(time).slice(0, 10));
  listChoices();
  // Short of the very end, so that the first box has prices on both sides.
  const { bar, length, horizon } = symbol.box;
  const late = view.choices.findLast((row) => {
    const bars = reach({ length: length[row], horizon: horizon[row] });
    return (horizon[row] || typeof rules.horizon !== "string") && bar[row] + 1.3 * bars + 16 < symbol.bars;
  });
  return pick(nearest(symbol.focus ?? bar[late] ?? symbol.bars), true);
}

// The bar under the pointer. Plotly reports clicks only on or near a point.
function barUnder(event, id) {
  const [left, right] = byId(id).layout.xaxis.range;
  return left + ((event.clientX - byId(id).getBoundingClientRect().left - MARGIN.l) / plotWidth()) * (right - left);
}

function zoom(factor) {
  const start = view.symbol.box.bar[view.picked];
  const centre = start > view.left && start < view.right ? start : (view.left + view.right) / 2;
  showBars(centre - (centre - view.left) * factor, centre + (view.right - centre) * factor);
}

function connectPicker() {
  byId("goto").hidden = !report.dated;
  byId("goto").onchange = ({ target }) => {
    if (!target.value || !target.validity.valid) return;
    const { bar, time } = view.symbol.candle;
    pick(nearest(bar[bisect(time, target.valueAsNumber)] ?? view.symbol.bars), true);
  };
  byId("kind").onchange = () => {
    listChoices();
    pick(nearest(view.symbol.box.bar[view.picked] ?? view.right));
  };
  byId("previous").onclick = () => step(-1);
  byId("next").onclick = () => step(1);
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-box").onclick = frameBox;
  byId("zoom-all").onclick = () => showBars(-1, view.symbol.bars);
  byId("overview").onclick = (event) => pick(nearest(barUnder(event, "overview")), true);
  byId("price").onclick = (event) => pick(nearest(barUnder(event, "price")));
  byId("price").on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) showBars(...byId("price").layout.xaxis.range);
  });
  document.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey && !event.metaKey && !event.target.matches("input, select")) step(by);
  };
}
