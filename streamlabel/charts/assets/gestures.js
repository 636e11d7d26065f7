// Mouse, touch and keys on the price chart.

// A press that moves further than this many pixels is a drag.
const DRAG = 8;
// A click within this many pixels of a line is on it.
const NEAR = 6;

// Where a chart's bars and prices are on the screen. Plotly reports clicks only on or near a point.
function screenOf(id) {
  const { xaxis, yaxis, margin } = byId(id).layout;
  const frame = byId(id).getBoundingClientRect();
  const [left, right] = xaxis.range;
  const [low, high] = yaxis.range;
  const perBar = (frame.width - margin.l - margin.r) / (right - left);
  const height = (frame.height - margin.t - margin.b) * (1 - PRICES_FROM);
  const place = (level) => (yaxis.type === "log" ? Math.log10(level) : level);
  return {
    bar: (x) => left + (x - frame.left - margin.l) / perBar,
    x: (bar) => frame.left + margin.l + (bar - left) * perBar,
    y: (level) => frame.top + margin.t + (height * (high - place(level))) / (high - low),
  };
}

// The window whose barrier is under a click, or else the one that opens nearest to it.
function rowUnder({ x, y }, id) {
  const screen = screenOf(id);
  const outside = (value, a, b) => value - clamp(value, Math.min(a, b), Math.max(a, b));
  let row = nearest(screen.bar(x));
  let least = NEAR;
  for (const line of id === "price" ? view.lines : []) {
    const distance = Math.hypot(outside(x, screen.x(line.x0), screen.x(line.x1)), outside(y, screen.y(line.y0), screen.y(line.y1)));
    if (distance < least) [row, least] = [line.row, distance];
  }
  return row;
}

function zoom(factor) {
  const start = view.symbol.box.bar[view.picked];
  const centre = start > view.left && start < view.right ? start : (view.left + view.right) / 2;
  showBars(centre - (centre - view.left) * factor, centre + (view.right - centre) * factor);
}

// A click picks, and a finger that moves sideways pans.
function connectPointer(id, reframe) {
  const chart = byId(id);
  let press = null;
  chart.onpointerdown = (event) => {
    press = { x: event.clientX, y: event.clientY, left: view.left, right: view.right, moved: false };
    // No finger moves away after a tap, so its tooltip would stay over the box that it picked.
    chart.classList.toggle("touched", event.pointerType === "touch");
  };
  chart.onpointermove = (event) => {
    if (event.pointerType !== "touch") chart.classList.remove("touched");
    if (!press || event.pointerType !== "touch" || id !== "price") return;
    press.moved ||= Math.abs(event.clientX - press.x) > DRAG;
    const bars = ((press.x - event.clientX) / plotWidth()) * (press.right - press.left);
    if (press.moved) showBars(press.left + bars, press.right + bars);
  };
  chart.onclick = () => {
    if (press && !press.moved) pickByHand(rowUnder(press, id), reframe);
  };
}

// `step` is told −1 or +1.
function connectChart(step) {
  // Plotly would cancel every touch, and with it the scrolling of the page.
  for (const chart of document.querySelectorAll(".chart")) {
    chart.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  }
  connectPointer("price", false);
  connectPointer("overview", true);
  byId("previous").onclick = () => step(-1);
  byId("next").onclick = () => step(1);
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-box").onclick = frameBox;
  byId("zoom-all").onclick = () => showBars(-1, view.symbol.bars);
  byId("price").on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) showBars(...byId("price").layout.xaxis.range);
  });
  // A field needs these keys for its cursor. A list still has those for up and down.
  document.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by || event.altKey || event.metaKey || event.target.matches("input")) return;
    event.preventDefault();
    step(by);
  };
  onresize = () => showBars(view.left, view.right);
}
