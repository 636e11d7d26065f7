"""What a trainer needs from a model."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from streamlabel.errors import ConfigError
from streamlabel.schema import Features

Answer = tuple[Any, float]
Classes = tuple[Any, ...]

CLASSES: dict[str, Classes] = {
    "label": (-1, 0, 1),
    "meta": (0, 1),
    "outcome": ("stop", "timeout", "profit"),
}


class Adapter(Protocol):
    #: The attributes that a checkpoint keeps.
    STORED: tuple[str, ...]
    model: Any
    #: None for a regressor.
    classes: Classes | None
    learns: bool

    def encode(self, features: Features) -> Any:
        """The features as the model takes them, or None if it cannot."""

    def predict(self, xs: Sequence[Any]) -> Iterable[Answer]: ...

    def learn(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> None: ...


def choose_classes(target: str, given: Classes | None) -> Classes:
    """Never read from the data: which classes will turn up is knowledge of the future."""
    classes = CLASSES.get(target) if given is None else given
    if classes is None:
        raise ConfigError(f"classes: name the values of {target!r}, or use a regressor")
    if len(set(classes)) < max(len(classes), 2):
        raise ConfigError(f"classes: must be two or more different values, not {classes!r:.80}")
    return classes


def refuse_other_target(outputs: Sequence[Any], target: str, given: Classes | None) -> None:
    """Raise unless a fitted model with these classes can have been made for the target."""
    if not set(outputs) <= set(given or CLASSES.get(target) or outputs):
        raise ConfigError(f"target: the model gives {list(outputs)}, unlike {target!r}")
    if not given and target == "label" and set(outputs) == set(CLASSES["meta"]):
        raise ConfigError(
            "target: the model gives 0 and 1, as for target='meta'. If it was fitted on 'label', "
            "say so with classes=(0, 1)"
        )
