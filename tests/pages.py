"""Reads a page as a user would, in a browser; or reads a report's data straight from the file."""

import base64
import gzip
import json
import re

import numpy as np

from streamlabel.charts.paths import LEVELS, PRICES
from streamlabel.schema import QUOTES


def number(text):
    value = float(re.search(r"-?[\d.]+", text.replace("\u2212", "-").replace(",", ""))[0])
    return value / 100 if "%" in text else value


class Report:
    def __init__(self, page):
        self.page = page

    def text(self, selector):
        return self.page.inner_text(selector)

    def _each(self, selector, function):
        """In one step, since a refresh may replace the elements between two."""
        return self.page.evaluate(
            f"s => [...document.querySelectorAll(s)].map({function})", selector
        )

    def rows(self, selector):
        return self._each(f"{selector} tbody tr", "row => [...row.cells].map(td => td.innerText)")

    def headline(self):
        tiles = self._each("#headline > div", "tile => tile.innerText")
        return {name: rest for name, *rest in (re.split(r"\n+", tile) for tile in tiles)}

    def picked(self):
        return dict(self.rows("#picked"))

    def layout(self):
        return self.page.eval_on_selector("#price", "chart => chart.layout")

    def shapes(self):
        return {shape["name"]: shape for shape in self.layout()["shapes"] if "name" in shape}

    def traces(self, chart="#price"):
        traces = self.page.eval_on_selector(chart, "chart => chart.data")
        return {trace["name"]: trace for trace in traces if "name" in trace}

    def drawn_shapes(self):
        """How many are on the screen, whatever the layout says."""
        return self.page.locator("#price .shapelayer path").count()

    def focused(self):
        return self.page.evaluate("document.activeElement.id || document.activeElement.innerText")

    def overflow(self):
        """The text that sticks out of its tile, and the page itself if it scrolls sideways."""
        boxes = "html, #headline, #headline > div, #headline p, #headline .legend"
        script = "all => all.filter(x => x.scrollWidth > x.clientWidth + 1).map(x => x.innerText)"
        return self.page.eval_on_selector_all(boxes, script)

    def swipe(self, x, y, right=0, down=0):
        session = self.page.context.new_cdp_session(self.page)

        def touch(kind, *points):
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": list(points)})

        touch("touchStart", {"x": x, "y": y})
        for share in np.linspace(0.2, 1, 5):
            touch("touchMove", {"x": x + share * right, "y": y + share * down})
        touch("touchEnd")

    def span(self):
        return self.layout()["xaxis"]["range"]

    def point_at(self, bar, price=None):
        """Where that bar is on the screen: at a price, or else above every barrier."""
        area = self.page.locator("#price .nsewdrag").first.bounding_box()
        layout = self.layout()
        (left, right), (low, high) = layout["xaxis"]["range"], layout["yaxis"]["range"]
        down = 2 if price is None else area["height"] * (high - price) / (high - low)
        return area["x"] + area["width"] * (bar - left) / (right - left), area["y"] + down

    def until(self, condition):
        for _ in range(400):
            if condition():
                return
            self.page.wait_for_timeout(50)
        raise AssertionError("the page did not get there")


def read_page(path):
    """The figures, with each symbol's `candle`, `box` and `unlabelled` columns."""
    packed = dict(re.findall(r'<script id="packed-(\w+)"[^>]*>([^<]*)<', path.read_text("utf-8")))
    figures = json.loads(_inflate(packed["figures"]))
    for (kind, columns), name in zip(
        json.loads(packed["columns"]).items(), ("candle", "box", "unlabelled"), strict=True
    ):
        columns, first = {key: _column(**column) for key, column in columns.items()}, 0
        for symbol in figures["symbols"]:
            symbol[name] = {key: v[first : first + symbol[kind]] for key, v in columns.items()}
            first += symbol[kind]
            for key in {*PRICES, *QUOTES, *LEVELS} & {*columns}:
                if symbol["base"]:
                    symbol[name][key] = symbol[name][key].astype(float) + symbol["base"]
    return figures


def _inflate(text):
    return gzip.decompress(base64.b64decode(text))


def _column(kind, bytes):
    planes = np.frombuffer(_inflate(bytes), np.uint8).reshape(4 if kind == "float" else 8, -1)
    if kind == "integer":
        return np.frombuffer(planes.T.tobytes(), "<f8").cumsum().astype(np.int64)
    steps = np.frombuffer(planes.T.tobytes(), "<u4")
    return np.where(steps & 1, ~(steps >> 1), steps >> 1).cumsum(dtype="<u4").view("<f4")


def with_quotes(bars):
    """The bars' prices as bids, under asks with a spread that varies."""
    spread = 0.1 + 0.05 * (np.arange(len(bars)) % 7)
    quotes = {f"bid_{name}": bars[name] for name in PRICES}
    quotes |= {f"ask_{name}": bars[name] + spread for name in PRICES}
    return bars.drop(columns=list(PRICES)).assign(**quotes)


def assert_draws_its_quote(page, bars, label):
    """For one symbol's bars, all of which the page has."""
    quote = "bid" if label.side > 0 else "ask"
    traces = page.traces()
    rows = np.array(traces["wicks"]["x"], int)
    np.testing.assert_allclose(traces["wicks"]["base"], bars[f"{quote}_low"][rows], rtol=1e-6)
    np.testing.assert_allclose(traces["bodies"]["base"], bars[f"{quote}_open"][rows], rtol=1e-6)
    np.testing.assert_allclose(traces["touch"]["y"], [label.entry, label.exit], rtol=1e-6)
    assert f"<b>{quote}</b>" in [note["text"] for note in page.layout()["annotations"]]
    assert label.outcome == "timeout" or label.ambiguous or quote in page.text("#picked .story")
