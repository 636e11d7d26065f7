// Numbers and times as text, and elements built from it. Users' text only ever becomes a text
// node. It never goes to Plotly, which would read tags in it.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const OUTCOMES = ["profit", "stop", "timeout"];

const rules = Object.fromEntries(Object.entries(report.settings).map(([name, { value }]) => [name, value]));
const inPoints = rules.returns === "difference";
const CLASSES = rules.timeout === "sign" ? ["+1", "−1", "0"] : ["+1 profit", "−1 stop", "0 timeout"];

const sum = (values) => values.reduce((a, b) => a + b, 0);
const minus = (text) => text.replace(/^-/, "−");
const signed = (value, text) => (value > 0 ? "+" : "") + text;
const numberFormat = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const tenths = numberFormat({ maximumFractionDigits: 1 });
const threeDigits = numberFormat({ minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const sixDigits = numberFormat({ minimumSignificantDigits: 6, maximumSignificantDigits: 6 });
const plural = (count, noun) => `${tenths(count)} ${noun}${count === 1 ? "" : "s"}`;
const priceDigits = (value) => (value && Math.abs(value) < 1e-3 ? value.toExponential(4) : sixDigits(value));
const price = (value) => (Number.isFinite(value) ? minus(priceDigits(value)) : "off");
const size = (value) => minus(inPoints ? threeDigits(value) : `${threeDigits(100 * value)}%`);
const move = (value) => signed(value, size(value));
const horizonText = (horizon) => (typeof horizon === "string" ? horizon : plural(horizon, "bar"));

function percent(part, total) {
  if (!total) return "–";
  const share = (100 * part) / total;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

const isoText = (time) => new Date(time).toISOString().replace("T", " ");

// Daily bars are often stamped at a midnight elsewhere, and their hour then says nothing.
const stampLength = (() => {
  let length = 10;
  for (const { time, bar } of report.symbols.map((symbol) => symbol.candle)) {
    for (let i = 1; i < time.length; i++) {
      if (bar[i] - bar[i - 1] > 1 || time[i] - time[i - 1] > 20 * HOUR) continue;
      length = Math.max(length, time[i] % SECOND ? 23 : time[i] % MINUTE ? 19 : 16);
    }
  }
  return length;
})();
const stamp = (time) => (report.dated ? isoText(time).slice(0, stampLength) : whole(time));

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function button(text, action) {
  return Object.assign(element("button", "", text), { onclick: action });
}

function table(headings, rows) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const head = headings ? [element("thead", "", line("th", headings))] : [];
  return element("table", "", ...head, element("tbody", "", ...rows.map((cells) => line("td", cells))));
}

const key = (code, text) => element("span", `key ${OUTCOMES[code]}`, text);

// From −1 to +1, as on every chart.
const LEFT_TO_RIGHT = [1, 2, 0];

function balanceBar(counts) {
  const total = sum(counts);
  if (!total) return element("span", "soft", "no labels");
  const parts = LEFT_TO_RIGHT.filter((code) => counts[code]).map((code) => {
    const share = (100 * counts[code]) / total;
    const part = element("span", OUTCOMES[code], share >= 13 ? `${Math.round(share)}%` : "");
    part.style.flexGrow = share;
    return part;
  });
  const bar = element("div", "balance", ...parts);
  bar.title = LEFT_TO_RIGHT.map(
    (code) => `${CLASSES[code]}: ${whole(counts[code])} (${percent(counts[code], total)})`,
  ).join("\n");
  return bar;
}
