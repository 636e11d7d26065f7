// Numbers and times as text, and elements built from it. Users' text only ever becomes a text
// node. It never goes to Plotly, which would read tags in it.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const OUTCOMES = ["profit", "stop", "timeout", "open"];
const OPEN = OUTCOMES.indexOf("open");

// Each page sets these before it draws. `length` is how much of a time's ISO text to show.
const clock = { dated: true, length: 16 };
let rules;
let inPoints;
let CLASSES;

function useRules(settings) {
  rules = settings;
  inPoints = rules.returns === "difference";
  const bySign = rules.timeout === "sign" || rules.trail;
  CLASSES = bySign ? ["+1", "−1", "0"] : ["+1 profit", "−1 stop", "0 timeout"];
}

const byId = (id) => document.getElementById(id);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const minus = (text) => text.replace(/^-/, "−");
const signed = (value, text) => (value > 0 ? "+" : "") + text;
const numberFormat = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const tenths = numberFormat({ maximumFractionDigits: 1 });
const threeDigits = numberFormat({ minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const plural = (count, noun) => `${tenths(count)} ${noun}${count === 1 ? "" : "s"}`;
const size = (value) => minus(inPoints ? threeDigits(value) : `${threeDigits(100 * value)}%`);
const move = (value) => signed(value, size(value));
const horizonText = (horizon) => (typeof horizon === "string" ? horizon : plural(horizon, rules.every ? "period" : "bar"));

function rulesSentence() {
  const width = (name, kind = name) => (rules[name] ? `${kind} at ${rules[name]} × volatility` : `no ${name} barrier`);
  const memory = rules.span === null ? `half-life ${rules.halflife}` : `span ${rules.span}`;
  const volatility = {
    ewm: `the EWM deviation of returns (${memory})`,
    afml: `the EWM deviation of daily returns (${memory})`,
    atr: `the ${rules.span}-bar average true range`,
    given: "each bar's own",
  }[rules.volatility];
  const period = rules.every ? `${rules.every} period` : "bar";
  const opens = { every_bar: `Every ${period}`, cusum: "Each CUSUM event", signal: "Each signal" }[rules.events];
  const entry = rules.entry === "next_open" ? " at the next open," : "";
  const stop = width("stop", rules.trail ? "a trailing stop" : "stop");
  const horizon = rules.horizon ? `a timeout after ${horizonText(rules.horizon)}` : "no timeout";
  const night = rules.overnight === "exit" ? "windows end at its close" : "windows are held overnight";
  return (
    `${opens} opens a window${entry} with ${width("profit")}, ${stop} and ${horizon}. ` +
    (rules.session ? `The session is ${rules.session}, and ${night}. ` : "") +
    `Volatility is ${volatility ?? `fixed at ${rules.volatility}`}.`
  );
}

function percent(part, total) {
  if (!total) return "–";
  const share = (100 * part) / total;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

const isoText = (time) => new Date(time).toISOString().replace("T", " ");

const stamp = (time, length = clock.length) => (clock.dated ? isoText(time).slice(0, length) : whole(time));

// How much of their ISO text these times need.
function stampLength(times) {
  const lengths = [[DAY, 10], [MINUTE, 16], [SECOND, 19]];
  return lengths.find(([unit]) => times.every((time) => time % unit === 0))?.[1] ?? 23;
}

const PRICE_DIGITS = 6;
const priceFormats = {};

function price(value, digits = PRICE_DIGITS) {
  if (!Number.isFinite(value)) return "off";
  if (value && Math.abs(value) < 1e-3) return minus(value.toExponential(digits - 2));
  priceFormats[digits] ??= numberFormat({ minimumSignificantDigits: digits, maximumSignificantDigits: digits });
  return minus(priceFormats[digits](value));
}

// Enough digits to show a difference of `step` in prices near `level`.
function digitsToShow(level, step) {
  const needed = Math.floor(Math.log10(Math.abs(level))) - Math.floor(Math.log10(step)) + 2;
  return Number.isFinite(needed) ? Math.max(PRICE_DIGITS, Math.min(needed, 15)) : PRICE_DIGITS;
}

// Enough to tell a window's entry from its barriers.
function digitsFor({ entry, upper, lower }) {
  const widths = [upper, lower].filter(Number.isFinite).map((level) => Math.abs(level - entry));
  return digitsToShow(entry, Math.min(...widths.filter(Boolean)));
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function button(text, action, key = text) {
  const node = element("button", "", text);
  node.onclick = action;
  node.dataset.key = key;
  return node;
}

function table(headings, rows) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const head = headings ? [element("thead", "", line("th", headings))] : [];
  return element("table", "", ...head, element("tbody", "", ...rows.map((cells) => line("td", cells))));
}

// Replaces a table, and keeps the focus on the button that has the same `data-key`.
function replaceTable(id, headings, rows) {
  const focused = byId(id).contains(document.activeElement) && document.activeElement.dataset.key;
  byId(id).replaceChildren(table(headings, rows));
  const same = [...byId(id).querySelectorAll("button")].find((node) => node.dataset.key === focused);
  same?.focus({ preventScroll: true });
}

function tile(name, value, note) {
  const figure = typeof value === "string" ? element("p", "value", value) : value;
  return element("div", "", element("p", "name", name), figure, element("p", "note", note));
}

const key = (code, text) => element("span", `key ${OUTCOMES[code]}`, text);

// From −1 to +1, as on every chart.
const LEFT_TO_RIGHT = [1, 2, 0];

const classLegend = () => element("span", "legend", ...LEFT_TO_RIGHT.map((code) => key(code, CLASSES[code])));

function balanceBar(counts, ifNone = "no labels") {
  const total = sum(counts);
  if (!total) return element("span", "soft", ifNone);
  const parts = LEFT_TO_RIGHT.filter((code) => counts[code]).map((code) => {
    const share = (100 * counts[code]) / total;
    const part = element("span", OUTCOMES[code], `${Math.round(share)}%`);
    part.style.flexGrow = share;
    return part;
  });
  const bar = element("div", "balance", ...parts);
  bar.title = LEFT_TO_RIGHT.map(
    (code) => `${CLASSES[code]}: ${whole(counts[code])} (${percent(counts[code], total)})`,
  ).join("\n");
  return bar;
}
