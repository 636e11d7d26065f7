// Mouse, touch and keys on the price chart.

// A press that moves further than this many pixels is a drag.
const DRAG = 8;

// The bar at a place on the screen. Plotly reports clicks only on or near a point.
function barUnder(x, id) {
  const [left, right] = byId(id).layout.xaxis.range;
  const share = (x - byId(id).getBoundingClientRect().left - MARGIN.l) / plotWidth();
  return left + share * (right - left);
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
    press = { x: event.clientX, left: view.left, right: view.right, moved: false };
  };
  chart.onpointermove = (event) => {
    if (!press || event.pointerType !== "touch" || id !== "price") return;
    press.moved ||= Math.abs(event.clientX - press.x) > DRAG;
    const bars = ((press.x - event.clientX) / plotWidth()) * (press.right - press.left);
    if (press.moved) showBars(press.left + bars, press.right + bars);
  };
  chart.onclick = () => {
    if (press && !press.moved) pickByHand(nearest(barUnder(press.x, id)), reframe);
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
  // A list still has the keys for up and down, and a date has Tab.
  document.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by || event.altKey || event.metaKey || event.target.matches("[type=search]")) return;
    event.preventDefault();
    step(by);
  };
  onresize = () => showBars(view.left, view.right);
}
