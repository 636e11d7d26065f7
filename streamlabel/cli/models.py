"""What the commands that run a model share: its flags, and the display of its predictions."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from streamlabel.cli.files import split_names
from streamlabel.cli.table import printable
from streamlabel.wire.predictions import RETENTION_MB, PublishedPrediction
from streamlabel.wire.protocol import encode

if TYPE_CHECKING:
    from streamlabel.learn.learner import Learner

log = logging.getLogger("streamlabel.learn")

_DEFAULT_MODEL = "logistic"
#: The flags that are arguments of `Learner` as they stand.
_AS_GIVEN = ("target", "weight", "batch", "trained_until", "refit")
MODEL_HELP = "logistic (the default), tree, forest, linear, or your own as module:factory"
#: The flags that mean nothing without a model.
LEARNER_FLAGS = ("model", "published_as", "classes", "lookback", "pin", *_AS_GIVEN)


def add_learner(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("learning").add_argument
    add("--as", dest="published_as", metavar="NAME", help="its name in topics (default: the model)")
    add("--target", metavar="COLUMN", help="what it predicts (default: label; for linear, score)")
    add("--weight", metavar="COLUMN", help="what a label counts for, such as uniqueness")
    add("--classes", metavar="VALUES", help="skip other labels: --classes=-1,1 skips timeouts")
    add("--batch", type=int, metavar="N", help="learn once so many labels are known (default: 1)")
    add("--trained-until", metavar="TIME", help="score a fitted model only on later windows")
    add("--refit", metavar="DURATION", help="fit a scikit-learn model anew this often, such as 30D")
    add("--lookback", metavar="N", help="on the labels of so long, such as 365D, or on so many")
    add("--pin", metavar="VERSION", help="predict with this earlier fit, not with the latest")
    add(
        "--prediction-retention-mb",
        type=float,
        default=RETENTION_MB,
        metavar="MB",
        help=f"keep the newest predictions up to this size (default: {RETENTION_MB:g})",
    )
    add(
        "--patience",
        type=float,
        default=5.0,
        metavar="SECONDS",
        help="how long to wait for a symbol that is behind the others (default: 5)",
    )


def load_model(args: argparse.Namespace) -> Any:
    """A model, or a whole learner."""
    from streamlabel.learn.catalogue import make_model

    return make_model(args.model or _DEFAULT_MODEL)


def load_learner(
    args: argparse.Namespace,
    made: Any,
    features: Sequence[str] = (),
    known_features: Sequence[str] = (),
) -> tuple["Learner", str]:
    """A new learner from what `load_model` made, and its name in topics."""
    from streamlabel.learn.catalogue import as_learner, name_of

    model = args.model or _DEFAULT_MODEL
    settings = {name: getattr(args, name) for name in _AS_GIVEN}
    settings["lookback"] = args.lookback and _number_or_text(args.lookback)
    settings["features"] = features or None
    if args.classes:
        settings["classes"] = [_number_or_text(text) for text in split_names([args.classes])]
    given = {name: value for name, value in settings.items() if value is not None}
    return as_learner(model, made, known_features, **given), args.published_as or name_of(model)


def _number_or_text(text: str) -> Any:
    with suppress(ValueError):
        return int(text)
    return text


def prediction_printer(*, json: bool = False) -> Callable[[PublishedPrediction], None]:
    """JSON Lines, or on a terminal a line for each prediction."""
    if sys.stdout.isatty() and not json:
        return lambda said: print(describe(said), flush=True)
    return lambda said: print(encode(said).decode(), flush=True)


def describe(said: PublishedPrediction) -> str:
    answer = "no answer yet"
    if said.prediction and isinstance(said.prediction, int | float):
        answer = f"predicts {said.prediction:+.3g}"
    elif said.prediction is not None:
        answer = f"predicts {said.prediction}"
    if said.probability is not None:
        answer = f"{answer:<11}  P(+1) = {said.probability:.2f}"
    return printable(f"{said.symbol}  {said.start}  {answer}")
