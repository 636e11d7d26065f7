// The inverse of packing.py.

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip")));
}

async function unpackColumn({ kind, bytes }) {
  const planes = new Uint8Array(await (await inflate(bytes)).arrayBuffer());
  const size = kind === "float" ? 4 : 8;
  const count = planes.length / size;
  const joined = new Uint8Array(planes.length);
  for (let plane = 0; plane < size; plane++) {
    for (let i = 0; i < count; i++) joined[i * size + plane] = planes[plane * count + i];
  }
  if (kind === "integer") {
    const values = new Float64Array(joined.buffer);
    for (let i = 1; i < count; i++) values[i] += values[i - 1];
    return values;
  }
  const bits = new Int32Array(joined.buffer);
  for (let i = 0; i < count; i++) bits[i] = (i ? bits[i - 1] : 0) + ((bits[i] >>> 1) ^ -(bits[i] & 1));
  return new Float32Array(joined.buffer);
}

async function unpackTable(table) {
  const named = Object.entries(table).map(async ([name, column]) => [name, await unpackColumn(column)]);
  return Object.fromEntries(await Promise.all(named));
}

function sliceTable(table, first, count) {
  return Object.fromEntries(
    Object.entries(table).map(([name, values]) => [name, values.subarray(first, first + count)]),
  );
}

// Prices that differ only in their late digits come as distances from a base.
function addBase(table, names, base) {
  for (const name of names) table[name] = Float64Array.from(table[name], (value) => value + base);
}

async function unpackPage() {
  const library = document.createElement("script");
  library.text = await (await inflate(byId("packed-library").text)).text();
  document.head.append(library);
  const figures = await (await inflate(byId("packed-figures").text)).json();
  const columns = JSON.parse(byId("packed-columns").text);
  const [candles, boxes, listed] = await Promise.all([columns.candles, columns.boxes, columns.listed].map(unpackTable));
  let candle = 0;
  let box = 0;
  let unlabelled = 0;
  for (const symbol of figures.symbols) {
    symbol.candle = sliceTable(candles, candle, symbol.candles);
    symbol.box = sliceTable(boxes, box, symbol.boxes);
    symbol.unlabelled = sliceTable(listed, unlabelled, symbol.listed);
    if (symbol.base) {
      addBase(symbol.candle, Object.keys(candles).filter((name) => !["bar", "time", "dropped"].includes(name)), symbol.base);
      addBase(symbol.box, ["entry", "exit", "upper", "lower"], symbol.base);
    }
    candle += symbol.candles;
    box += symbol.boxes;
    unlabelled += symbol.listed;
  }
  return figures;
}

const report = await unpackPage();
Object.assign(clock, report.clock);
useRules(Object.fromEntries(Object.entries(report.settings).map(([name, { value }]) => [name, value])));
