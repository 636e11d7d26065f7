// One symbol's candles along an axis that counts bars, so that nights and weekends take no room.
// A candle is one bar or, in a long history, several.

const MOST_POINTS = 900;

// The first index whose value is at least `value`.
function bisect(values, value) {
  let low = 0;
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const candleAt = (symbol, bar) => clamp(bisect(symbol.candle.bar, Math.floor(bar) + 1) - 1, 0, symbol.candles - 1);

// With quotes, a long ends on the bid and a short on the ask. Otherwise, or with no box, this is "".
const quoteOf = (symbol, box) => (symbol.quoted && box ? (box.side > 0 ? "bid" : "ask") : "");

function pricesOf({ candle }, quote) {
  const names = quote ? ["open", "high", "low", "close"] : [];
  return { ...candle, ...Object.fromEntries(names.map((name) => [name, candle[`${quote}_${name}`]])) };
}

// The candles from bar `left` to bar `right`, merged down to what a screen can show.
function pointsBetween(symbol, left, right, quote = "") {
  const { bar, time, open, high, low, close } = pricesOf(symbol, quote);
  const points = [];
  const step = (right - left) / MOST_POINTS;
  for (let i = candleAt(symbol, left), last = candleAt(symbol, right + 1); i <= last; i++) {
    let point = points.at(-1);
    if (!point || bar[i] - point.first >= step) {
      point = { first: bar[i], time: time[i], open: open[i], high: high[i], low: low[i] };
      points.push(point);
    }
    point.high = Math.max(point.high, high[i]);
    point.low = Math.min(point.low, low[i]);
    point.close = close[i];
    point.last = (bar[i + 1] ?? symbol.bars) - 1;
  }
  return points;
}

// The line of closes, over a band that reaches every high and low.
function pathTraces(points, lineWidth) {
  const line = { type: "scatter", mode: "lines", hoverinfo: "skip" };
  const x = points.flatMap((point) => (point.last > point.first ? [point.first, point.last] : [point.first]));
  const edge = (name) => points.flatMap((point) => Array(point.last > point.first ? 2 : 1).fill(point[name]));
  const band = { ...line, x, line: { width: 1, color: colour("range"), simplify: false } };
  return [
    { ...band, name: "low", y: edge("low") },
    { ...band, name: "high", y: edge("high"), fill: "tonexty", fillcolor: colour("range") },
    {
      ...line,
      name: "close",
      x: points.map((point) => point.last),
      y: points.map((point) => point.close),
      line: { width: lineWidth, color: colour("price") },
    },
  ];
}

// A price axis that holds all of `values`, and is logarithmic where they span a wide range.
function priceAxis(values, margin) {
  const low = Math.min(...values);
  const high = Math.max(...values);
  const logarithmic = !inPoints && low > 0 && high / low > 8;
  const place = logarithmic ? Math.log10 : (value) => value;
  const room = margin * (place(high) - place(low) || Math.abs(high) / 100 || 1);
  const range = [place(low) - room, place(high) + room];
  const ticks = logarithmic ? { dtick: high / low > 200 ? 1 : "D2", minorloglabels: "complete" } : {};
  const largest = Math.max(-low, high);
  const digits = digitsToShow(largest, (high - low) / 2);
  const tickformat = largest < 1e-3 ? `.${digits - 1}~e` : `,.${digits}~r`;
  const [floor, ceiling] = range.map((edge) => (logarithmic ? 10 ** edge : edge));
  return { place, digits, floor, ceiling, axis: { type: logarithmic ? "log" : "linear", range, tickformat, ...ticks } };
}

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const monthOf = (time) => 12 * new Date(time).getUTCFullYear() + new Date(time).getUTCMonth();
const evenPeriod = (length, origin = 0) => ({
  length,
  number: (time) => Math.floor((time - origin) / length),
  start: (n) => origin + n * length,
});
const A_MONDAY = 4 * DAY;
const monthPeriod = (months) => ({
  length: months * 30 * DAY,
  number: (time) => Math.floor(monthOf(time) / months),
  start: (n) => Date.UTC(0, n * months - 1900 * 12),
});
const PERIODS = [
  ...[1, 5, 15].map((n) => evenPeriod(n * SECOND)),
  ...[1, 2, 5, 10, 15, 30].map((n) => evenPeriod(n * MINUTE)),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 336].map((n) => evenPeriod(n * HOUR, A_MONDAY)),
  ...[1, 2, 3, 6, 12, 24, 60, 120, 600, 1200].map(monthPeriod),
];

const ROUND_STEPS = Array.from({ length: 19 }, (_, n) => [1, 2, 5].map((m) => evenPeriod(m * 10 ** n))).flat();

function tickText(time, before, length) {
  const iso = isoText(time);
  const earlier = before === undefined ? "" : isoText(before);
  const year = iso.slice(0, 4);
  const month = MONTHS[iso.slice(5, 7) - 1];
  const day = `${Number(iso.slice(8, 10))} ${month}`;
  if (length >= 360 * DAY) return year;
  if (length >= 30 * DAY) return `${month} ${year}`;
  if (length >= DAY || clock.length === 10) return earlier.startsWith(year) ? day : `${day} ${year}`;
  const hour = iso.slice(11, length < MINUTE ? 19 : 16);
  return earlier.startsWith(iso.slice(0, 10)) ? hour : `${day} ${hour}`;
}

// Ticks on the first candle of each calendar period, for the shortest period that leaves room.
function timeAxis(symbol, left, right, pixels) {
  const { bar, time } = symbol.candle;
  const first = candleAt(symbol, left);
  const last = candleAt(symbol, right);
  const most = Math.max(2, pixels / Math.max(85, clock.dated ? 0 : 10 * stamp(time[last]).length));
  let ticks = [];
  let period;
  for (period of clock.dated ? PERIODS : ROUND_STEPS) {
    const from = period.number(time[first]);
    const to = period.number(time[last]);
    if (to - from > 5000) continue;
    const starts = Array.from({ length: to - from }, (_, n) => period.start(from + n + 1));
    ticks = [...new Set(starts.map((start) => bisect(time, start)))];
    if (ticks.length <= most) break;
  }
  const spaced = [];
  for (const i of ticks.length ? ticks : [first]) {
    if (!spaced.length || bar[i] - bar[spaced.at(-1)] > (0.75 * (right - left)) / most) spaced.push(i);
  }
  const text = (i, n) => (clock.dated ? tickText(time[i], time[spaced[n - 1]], period.length) : stamp(time[i]));
  return { range: [left, right], tickvals: spaced.map((i) => bar[i]), ticktext: spaced.map(text), tickangle: 0 };
}
