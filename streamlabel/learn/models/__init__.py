"""River's and scikit-learn's models, and those that are already fitted, behind one interface."""

from typing import Any

from streamlabel.errors import ConfigError
from streamlabel.learn.models.base import Adapter, Classes
from streamlabel.learn.models.river import RiverModel
from streamlabel.learn.models.scikit import FittedModel, ScikitModel, steps_of


def adapt(
    model: Any, features: list[str] | None, target: str, weighted: bool, classes: Classes | None
) -> Adapter:
    if isinstance(model, type):
        raise ConfigError(f"model: pass an instance, such as {model.__name__}()")
    if hasattr(model, "learn_one") and hasattr(model, "predict_one"):
        return RiverModel(model, target, weighted, classes)
    if hasattr(model, "predict"):
        if all(hasattr(step, "partial_fit") for step in steps_of(model)):
            return ScikitModel(model, features, target, weighted, classes)
        return FittedModel(model, features, target, classes)
    raise ConfigError(
        f"model: a {type(model).__name__} is neither a River classifier or regressor, "
        "nor a scikit-learn one"
    )
