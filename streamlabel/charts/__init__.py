"""What the report and the live page share: the chart library, their scripts and their style."""

from importlib import resources

from streamlabel.errors import MissingExtraError

_SCRIPTS = ("text.js", "charts.js", "series.js", "price.js", "picker.js", "gestures.js")


def chart_library(feature: str = "the report") -> bytes:
    """plotly.js. `feature` names what needs it, for the error if it is not installed."""
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise MissingExtraError(feature, "report") from None
    return str(get_plotlyjs()).encode()


def assets(package: str, *names: str) -> str:
    """These files of a package's `assets` folder, one after the other."""
    folder = resources.files(package) / "assets"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def script(package: str, *names: str) -> str:
    """The shared scripts, and then these of a page's own."""
    return assets(__name__, *_SCRIPTS) + "\n" + assets(package, *names)


def style(package: str) -> str:
    """The shared style sheet, and then a page's own."""
    return assets(__name__, "base.css") + "\n" + assets(package, "page.css")
