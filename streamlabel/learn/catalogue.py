"""The learner that a command names: a ready River model, or one from the user's own module."""

from collections.abc import Callable, Sequence
from typing import Any

from streamlabel.errors import ConfigError, MissingExtraError
from streamlabel.learn.learner import Learner
from streamlabel.learn.models.scikit import fitted_features, is_fitted
from streamlabel.learn.task import AT_ENTRY
from streamlabel.user_code import load_function


def _logistic() -> Any:
    from river import linear_model, multiclass, preprocessing

    classifier = multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
    return preprocessing.StandardScaler() | classifier


def _tree() -> Any:
    from river import tree

    return tree.HoeffdingTreeClassifier()


def _forest() -> Any:
    from river import forest

    return forest.ARFClassifier(seed=0)


def _linear() -> Any:
    from river import linear_model, preprocessing

    return preprocessing.StandardScaler() | linear_model.LinearRegression()


READY: dict[str, Callable[[], Any]] = {
    "logistic": _logistic,
    "tree": _tree,
    "forest": _forest,
    "linear": _linear,
}


def name_of(model: str) -> str:
    """What a model is called in topics, unless the user says otherwise."""
    return model.rpartition(":")[2].rpartition(".")[2]


def make_learner(model: str, **settings: Any) -> Learner:
    """A new learner, with `Learner`'s own keywords.

    Args:
        model: "logistic", "tree", "forest" or "linear"; or "module:factory", which returns a model
            or a whole `Learner`.
    """
    return as_learner(model, make_model(model), (), **settings)


def has_own_features(made: Any) -> bool:
    """Whether what `make_model` gave was made for certain features, so that no others will do."""
    if isinstance(made, Learner):
        return any(name not in AT_ENTRY for name in made.features or ())
    return is_fitted(made)


def as_learner(model: str, made: Any, known_features: Sequence[str], **settings: Any) -> Learner:
    """`known_features` are the inputs of a model that needs their names and has none."""
    if isinstance(made, Learner):
        if settings:
            raise ConfigError(f"{next(iter(settings))}: {model} returns a Learner, so set it there")
        return made
    if model == "linear":
        settings.setdefault("target", "score")
    takes_any = hasattr(made, "learn_one") or "refit" in settings
    if known_features and not takes_any and fitted_features(made) is None:
        settings.setdefault("features", known_features)
    return Learner(made, **settings)


def make_model(model: str) -> Any:
    if model in READY:
        try:
            return READY[model]()
        except ImportError:
            raise MissingExtraError(f"the model {model!r}", "learn") from None
    if ":" not in model:
        raise ConfigError(f"model: {model!r:.60} is none of {', '.join(READY)}, nor module:factory")
    return load_function("model", model)()
