"""The categorical features of a LightGBM model, such as a sector or the symbol."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.errors import ConfigError


class Categories:
    """One feature's values, in the order by which the model numbers them."""

    def __init__(self, values: Sequence[Hashable]) -> None:
        self._dtype = pd.CategoricalDtype(pd.Index(values))
        # A symbol that was a number in research is text on the service.
        self._codes: dict[Hashable, float] = {str(v): float(n) for n, v in enumerate(values)}
        self._codes.update({value: float(code) for code, value in enumerate(values)})

    def read(self, name: Any, value: Any) -> float:
        """The value's code. One that the model never saw is missing, as it is to LightGBM."""
        return self._codes.get(value, math.nan) if isinstance(value, Hashable) else math.nan

    def column(self, codes: Any) -> Any:
        return pd.Categorical.from_codes(
            np.nan_to_num(codes, nan=-1).astype(int), dtype=self._dtype
        )


def fitted_categories(model: Any, names: list[str]) -> dict[str, Categories]:
    """By feature, for those that were pandas categories when the model was fitted."""
    booster = getattr(model, "booster_", model)
    values = getattr(booster, "pandas_categorical", None)
    if not values:
        return {}
    # Only a booster that was read from text is sure to list their places under this name.
    reread = type(booster)(model_str=booster.model_to_string(num_iteration=1))
    places = sorted(reread.params.get("categorical_feature") or ())
    if len(places) != len(values):
        raise ConfigError(
            "model: LightGBM has not kept which columns its categories belong to. Fit it with "
            "every categorical feature as an unordered pandas category, and the others as numbers"
        )
    return {names[place]: Categories(own) for place, own in zip(places, values, strict=True)}
