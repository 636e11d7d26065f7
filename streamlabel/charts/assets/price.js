// The price chart with the picked label's box, and the overview below it.

const PIXELS_PER_CANDLE = 4;
const MARGIN = { l: 70, r: 8, t: 8, b: 26 };
// The strip of labels has the chart's height below this share.
const PRICES_FROM = 0.07;

const view = {
  symbol: null,
  // The bars at the chart's edges.
  left: 0,
  right: 1,
  // A row of symbol.box, or −1; and the rows that can be picked.
  picked: -1,
  choices: [],
  byHand: false,
  // The left margin, which grows with the prices' length.
  margin: MARGIN.l,
  // The barriers as they are drawn: level or upright lines, each with its window's row.
  lines: [],
  // The bars of signals that have no label, and the one whose reason shows: its `bar` and `text`.
  crosses: [],
  explained: null,
  // What the panel says if nothing is picked, and what it adds to the count if something is.
  excuse: "",
  remark: "",
};

const boxAt = (row) => Object.fromEntries(Object.entries(view.symbol.box).map(([name, values]) => [name, values[row]]));
const plotWidth = () => byId("price").clientWidth - view.margin - MARGIN.r;
const margins = () => ({ ...MARGIN, l: view.margin });

function candleTraces(points) {
  const bodies = (name, chosen, top, bottom, width, marker) => ({
    type: "bar",
    name,
    hoverinfo: "skip",
    x: chosen.map((point) => (point.first + point.last) / 2),
    base: chosen.map((point) => point[bottom]),
    y: chosen.map((point) => point[top] - point[bottom]),
    width: chosen.map(width),
    marker,
  });
  const single = points.filter((point) => point.first === point.last);
  const merged = points.filter((point) => point.first < point.last);
  const ink = colour("price");
  const thin = (1.2 * (view.right - view.left)) / plotWidth();
  return [
    bodies("merged", merged, "high", "low", (point) => point.last - point.first + 0.8, { color: tint("range", 0.6) }),
    bodies("wicks", single, "high", "low", () => thin, { color: ink, line: { width: 0 } }),
    bodies("bodies", single, "close", "open", () => Math.min(0.6, 10 * thin), {
      color: single.map((point) => (point.close >= point.open ? colour("card") : ink)),
      line: { width: 1, color: ink },
    }),
  ];
}

function hoverTrace(points, digits) {
  const text = (point) => {
    const bars = point.last - point.first + 1;
    const names = bars > 1 ? ["high", "low", "close"] : view.symbol.ranges ? ["open", "high", "low", "close"] : ["close"];
    const when = bars > 1 ? `${plural(bars, "bar")} from ${stamp(point.time)}` : stamp(point.time);
    return [`<b>${when}</b>`, ...names.map((name) => `${name} ${price(point[name], digits)}`)].join("<br>");
  };
  return {
    type: "scatter",
    mode: "markers",
    x: points.map((point) => (point.first + point.last) / 2),
    y: points.map((point) => point.close),
    marker: { opacity: 0 },
    text: points.map(text),
    hovertemplate: "%{text}<extra></extra>",
  };
}

// A strip under the prices: the outcomes of the labels that open in each slice of the view.
function ribbonTraces() {
  const { bar, outcome } = view.symbol.box;
  const width = Math.max(1, Math.ceil(((view.right - view.left) * PIXELS_PER_CANDLE) / plotWidth()));
  const slices = new Map();
  for (const row of view.choices) {
    if (outcome[row] === OPEN || bar[row] < view.left - 1 || bar[row] > view.right + 1) continue;
    const slice = Math.floor(bar[row] / width);
    if (!slices.has(slice)) slices.set(slice, [0, 0, 0]);
    slices.get(slice)[outcome[row]]++;
  }
  const shares = [...slices.values()].map((counts) => counts.map((count) => count / sum(counts)));
  return LEFT_TO_RIGHT.map((code, place) => ({
    type: "bar",
    name: OUTCOMES[code],
    yaxis: "y2",
    hoverinfo: "skip",
    x: [...slices.keys()].map((slice) => (slice + 0.5) * width - 0.5),
    y: shares.map((share) => share[code]),
    base: shares.map((share) => sum(LEFT_TO_RIGHT.slice(0, place).map((below) => share[below]))),
    width: width > 1 ? width : 0.86,
    marker: { color: colour(OUTCOMES[code]), line: { width: 0 } },
  }));
}

// Where a window's barriers begin: at its bar's close, or at the open of the next.
const entryOf = (bar) => (rules.entry === "next_open" ? bar + 0.7 : bar);

// The stop that each bar was tested against. It kept its distance from the best price so far, and
// the label tells where it last stood.
function trailingSteps(box) {
  const candle = pricesOf(view.symbol, quoteOf(view.symbol, box));
  const extremes = view.symbol.closesOnly ? candle.close : box.side > 0 ? candle.high : candle.low;
  const better = box.side > 0 ? Math.max : Math.min;
  const lastLevel = box.side > 0 ? box.lower : box.upper;
  const end = box.bar + box.length;
  const movedUntil = (lastMover) => {
    const x = [entryOf(box.bar)];
    const best = [box.entry];
    for (let i = candleAt(view.symbol, box.bar) + 1; candle.bar[i] <= lastMover; i++) {
      x.push(Math.min(candle.bar[i] + 0.5, end));
      best.push(better(best.at(-1), extremes[i]));
    }
    const y = best.map((value) => (inPoints ? lastLevel + value - best.at(-1) : (lastLevel * value) / best.at(-1)));
    return { x: [...x, end], y: [...y, lastLevel] };
  };
  if (OUTCOMES[box.outcome] === "timeout" || box.outcome === OPEN) return movedUntil(end);
  // The last bar met the stop where it stood, or moved it and then closed beyond it.
  const [met, moved] = [movedUntil(end - 1), movedUntil(end)];
  const isBeyond = OUTCOMES[box.outcome] === "stop" && box.side * (candle.close[candleAt(view.symbol, end)] - lastLevel) <= 0;
  const misfit = ({ y }) => Math.abs(box.side * (box.entry - y[0]) - box.stop_distance);
  return isBeyond && misfit(moved) < misfit(met) ? { ...moved, closedBeyond: true } : met;
}

function trailingStop(box) {
  const { x, y } = trailingSteps(box);
  const line = { color: colour("stop"), width: 2, shape: "hv" };
  return { type: "scatter", name: "trailing stop", mode: "lines", hoverinfo: "skip", x, y, line };
}

function entryAndExit(box) {
  return {
    type: "scatter",
    name: "touch",
    mode: "markers",
    hoverinfo: "skip",
    x: [entryOf(box.bar), box.bar + box.length],
    y: [box.entry, box.exit],
    marker: {
      size: [10, 14],
      opacity: 1,
      symbol: ["circle", "diamond"],
      color: [colour("accent"), colour(OUTCOMES[box.outcome])],
      line: { width: 1.5, color: [colour("card"), colour("ink")] },
    },
  };
}

// The signals without a label, and a note that points at the one that is explained.
function crossParts(quote, { place }) {
  const { symbol, left, right, explained } = view;
  const { close } = pricesOf(symbol, quote);
  const closeAt = (bar) => close[candleAt(symbol, bar)];
  const isInView = (bar) => bar >= left && bar <= right;
  const slice = (bar) => Math.floor((bar * MOST_POINTS) / (right - left));
  const x = [...new Map(view.crosses.filter(isInView).map((bar) => [slice(bar), bar])).values()];
  const marker = { symbol: "x", size: 12, color: colour("accent"), line: { width: 1, color: colour("card") } };
  const trace = { type: "scatter", name: "no label", mode: "markers", hoverinfo: "skip", x, y: x.map(closeAt), marker };
  const look = { ax: 0, ay: -40, standoff: 6, arrowcolor: colour("accent"), bgcolor: colour("accent"), font: { color: colour("on-colour") } };
  const note = ({ bar, text }) => ({ ...look, name: "explained", text, x: bar, y: place(closeAt(bar)) });
  return { traces: x.length ? [trace] : [], annotations: explained && isInView(explained.bar) ? [note(explained)] : [] };
}

// The barriers above and below, each with where it began and where it last stood.
function barriersOf(box) {
  return [box.upper, box.lower].map((level, below) => {
    const name = !below === box.side > 0 ? "profit" : "stop";
    const trail = name === "stop" && rules.trail && Number.isFinite(level) ? trailingStop(box) : null;
    return { name, level, trail, first: trail ? trail.y[0] : level };
  });
}

// Plotly never removes a shape from the layer "between", so none is put there.
function boxParts(box, barriers, { place, floor, ceiling, axis }) {
  const right = box.bar + (box.horizon || box.length);
  const [top, bottom] = barriers.map(({ first }, below) => (Number.isFinite(first) ? Math.max(first, floor) : below ? floor : ceiling));
  // Far beyond the view, coordinates would overflow what a browser can draw.
  const [x0, x1] = [entryOf(box.bar), right].map((bar) => clamp(bar, view.left - 1, view.right + 1));
  const isClose = (a, b) => Math.abs(place(a) - place(b)) < 0.06 * (axis.range[1] - axis.range[0]);
  const roomy = !isClose(box.upper, box.lower);
  const line = (name, y, style) => ({ type: "line", name, x0, x1, y0: y, y1: y, line: style, layer: "below" });
  const shapes = [line("entry", box.entry, { color: colour("soft"), width: 1, dash: "dot" })];
  const annotations = [];
  // On the price axis, where a tag hides no bar.
  const tag = { xref: "paper", x: 0, xanchor: "right", showarrow: false, font: { size: 11, color: colour("on-colour") } };
  for (const [below, { name, level, trail }] of barriers.entries()) {
    if (!Number.isFinite(level)) continue;
    if (!trail) {
      const fill = { fillcolor: tint(name, 0.1), line: { width: 0 }, layer: "below" };
      shapes.push({ type: "rect", x0, x1, y0: box.entry, y1: below ? bottom : top, ...fill });
      shapes.push(line(name, level, { color: colour(name), width: 2 }));
    }
    if (roomy && level >= floor) annotations.push({ ...tag, text: price(level, digitsFor(box)), y: place(level), bgcolor: colour(name) });
  }
  if (box.horizon && right === x1) {
    shapes.push({ ...line("vertical", top, { color: colour("soft"), width: 2, dash: "5px,4px" }), x0: x1, y0: bottom });
  }
  const trails = barriers.map(({ trail }) => trail).filter(Boolean);
  return { shapes, annotations, traces: [...trails, entryAndExit(box)] };
}

// The barriers of the windows that are still open, from their entries to the edge.
function openLines(name) {
  const { box, bars } = view.symbol;
  const open = view.choices.filter((row) => box.outcome[row] === OPEN && box.bar[row] <= view.right);
  return open.map((row) => {
    const level = ((name === "profit") === box.side[row] > 0 ? box.upper : box.lower)[row];
    return { row, x0: entryOf(box.bar[row]), x1: bars + 1, y0: level, y1: level };
  });
}

const openTrace = (name, lines) => ({
  type: "scatter",
  name: `open ${name}`,
  mode: "lines",
  hoverinfo: "skip",
  x: lines.flatMap(({ x0, x1 }) => [x0, x1, null]),
  y: lines.flatMap(({ y0, y1 }) => [y0, y1, null]),
  line: { color: tint(name, 0.55), width: 1 },
});

function pickedLines(shapes, barriers) {
  const steps = ({ x, y }) => x.slice(1).map((x1, i) => ({ x0: x[i], x1, y0: y[i], y1: y[i] }));
  const straight = shapes.filter(({ type, name }) => type === "line" && name !== "entry");
  const trailing = barriers.flatMap(({ trail }) => (trail ? steps(trail) : []));
  return [...straight, ...trailing].map((line) => ({ ...line, row: view.picked }));
}

// In steps of ten pixels, so that the chart does not shift with each new price.
function marginFor({ floor, ceiling, digits }, tags) {
  const texts = [price(floor, digits), price(ceiling, digits), ...tags.map(({ text }) => text)];
  return Math.max(MARGIN.l, 10 * Math.ceil(Math.max(...texts.map(textWidth)) / 10) + 10);
}

// A tag takes the place of the ticks that it would overprint.
function hideCoveredTicks() {
  const tags = [...byId("price").querySelectorAll(".annotation")].map((tag) => tag.getBoundingClientRect());
  for (const tick of byId("price").querySelectorAll(".ytick")) {
    const { top, bottom, right } = tick.getBoundingClientRect();
    const isCovered = tags.some((tag) => tag.top < bottom && tag.bottom > top && tag.left < right);
    tick.style.visibility = isCovered ? "hidden" : "";
  }
}

async function drawPrices() {
  const { symbol, left, right } = view;
  const box = view.picked < 0 ? null : boxAt(view.picked);
  const quote = quoteOf(symbol, box);
  const points = pointsBetween(symbol, left, right, quote);
  const visible = box && !Number.isNaN(box.entry) && box.bar <= right && box.bar + Math.max(box.length, box.horizon) >= left;
  const barriers = visible ? barriersOf(box) : [];
  const lines = { profit: openLines("profit"), stop: openLines("stop") };
  const open = Object.entries(lines).map(([name, own]) => openTrace(name, own)).filter((trace) => trace.x.length);
  const levels = [...barriers.map(({ first }) => first), ...(visible ? [box.entry, box.exit] : []), ...open.flatMap((trace) => trace.y)];
  const scale = priceAxis([...points.flatMap((point) => [point.low, point.high]), ...levels.filter(Number.isFinite)], 0.06);
  const parts = visible ? boxParts(box, barriers, scale) : { shapes: [], annotations: [], traces: [] };
  view.lines = [...pickedLines(parts.shapes, barriers), ...lines.profit, ...lines.stop];
  view.margin = marginFor(scale, parts.annotations);
  const crosses = crossParts(quote, scale);
  const candles = symbol.ranges && !symbol.closesOnly && (right - left) * PIXELS_PER_CANDLE < plotWidth();
  const traces = [...(candles ? candleTraces(points) : pathTraces(points, 1.4)), ...ribbonTraces(), hoverTrace(points, scale.digits)];
  const stripName = { text: "labels", xref: "paper", x: 0, xanchor: "right", xshift: -5, yref: "y2", y: 0.5, showarrow: false };
  const quoteName = { text: `<b>${quote || "mean of bid and ask"}</b>`, xref: "paper", x: 0, xanchor: "left", yref: "paper", y: 1, showarrow: false };
  await draw("price", [...traces, ...open, ...crosses.traces, ...parts.traces], {
    margin: margins(),
    barmode: "overlay",
    hovermode: "x",
    hoverdistance: -1,
    shapes: parts.shapes,
    annotations: [...parts.annotations, ...crosses.annotations, stripName, ...(symbol.quoted ? [quoteName] : [])],
    xaxis: { ...timeAxis(symbol, left, right, plotWidth()), fixedrange: false, anchor: "y2", showline: false },
    yaxis: { ...scale.axis, domain: [PRICES_FROM, 1] },
    yaxis2: { domain: [0, 0.045], range: [0, 1], visible: false, fixedrange: true },
  });
  hideCoveredTicks();
}

function drawOverview() {
  const { symbol } = view;
  const points = pointsBetween(symbol, 0, symbol.bars);
  const { axis } = priceAxis(points.flatMap((point) => [point.low, point.high]), 0.06);
  const shown = { type: "rect", yref: "paper", y0: 0, y1: 1, x0: view.left, x1: view.right };
  return draw("overview", pathTraces(points, 1), {
    margin: margins(),
    hovermode: false,
    shapes: [{ ...shown, fillcolor: tint("accent", 0.14), line: { width: 1.5, color: colour("accent") } }],
    xaxis: timeAxis(symbol, -0.5, symbol.bars - 0.5, plotWidth()),
    yaxis: { ...axis, visible: false },
    plot_bgcolor: colour("page"),
  });
}

function showBars(left, right) {
  const { bars } = view.symbol;
  const span = clamp(right - left, 6, 1.04 * bars + 12);
  const slack = Math.max(0.02 * span, Math.min(span / 2, 12));
  view.left = clamp((left + right - span) / 2, -slack, Math.max(-slack, bars + slack - span));
  view.right = view.left + span;
  return Promise.all([drawPrices(), drawOverview()]);
}
