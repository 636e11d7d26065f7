"""Features as one table of floats, in which words, such as a sector or the symbol, have codes."""

import logging
import math
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.learn.models.inputs import LARGEST, Numbers

#: Beyond so many different words, a new one is a missing value.
MAX_WORDS = 100_000
#: Codes are multiples of this, which is above every number that a model is given.
_CODE = 2.0**130

_log = logging.getLogger(__name__)

#: The words of each categorical feature of a fit, in order, by the feature's place.
Vocabulary = dict[int, list[str]]


class Words:
    """A word is the symbol, or any text that is not a number."""

    STORED = ("_codes", "_worded")

    def __init__(self) -> None:
        self._codes: dict[str, float] = {}
        #: The features that have ever held a word.
        self._worded: dict[Any, bool] = {}
        self._numbers = Numbers()

    def read(self, name: Any, value: Any) -> float:
        if name == "symbol" and value is not None:
            value = str(value)
        elif not isinstance(value, str) or _is_number(value):
            return self._numbers.read(name, value)
        self._worded[name] = True
        if value not in self._codes and len(self._codes) < MAX_WORDS:
            self._codes[str(value)] = _CODE * (len(self._codes) + 1)
            if len(self._codes) == MAX_WORDS:
                _log.warning("features hold %d words, so any new one is missing", MAX_WORDS)
        return self._codes.get(value, math.nan)

    def read_column(self, name: Any, column: "pd.Series[Any]") -> Column:
        if name != "symbol" and column.dtype.kind in "biuf":
            numbers = column.to_numpy(np.float64, na_value=np.nan)
            return np.where(np.abs(numbers) < LARGEST, numbers, np.nan)
        places, values = pd.factorize(column)
        found: Column = np.array([*(self.read(name, value) for value in values), math.nan])[places]
        return found

    def vocabulary(self, x: Column, names: list[str]) -> Vocabulary:
        """A feature is categorical if these rows give it words and no numbers."""
        found = {}
        for place, name in enumerate(names):
            if name in self._worded:
                counts = np.bincount(_word_numbers(x[:, place]), minlength=1)
                if counts[1:].any() and not (counts[0] and (x[:, place] < _CODE).any()):
                    found[place] = sorted(compress(self._codes, counts[1:].tolist()))
        return found

    def frame(self, x: Column, names: list[str], vocabulary: Vocabulary) -> pd.DataFrame:
        """The rows as a model gets them. What is not of its feature's kind or words is missing."""
        # Later fits need the same rows, and scikit-learn would unlock a mere view of them.
        for array in x, x.base:
            if array is not None:
                array.flags.writeable = False
        columns: dict[Any, Any] = {}
        for place, name in enumerate(names):
            if name not in self._worded:
                continue
            values = x[:, place]
            if place not in vocabulary:
                columns[name] = np.where(values < _CODE, values, np.nan)
                continue
            words = vocabulary[place]
            places = np.full(len(self._codes) + 1, -1, np.min_scalar_type(-len(words) - 1))
            places[_word_numbers(np.array([self._codes[word] for word in words]))] = range(
                len(words)
            )
            codes = places.take(_word_numbers(values))
            columns[name] = pd.Categorical.from_codes(codes, pd.Index(words), validate=False)
        frame = pd.DataFrame(x, columns=names, copy=False)
        for name, column in columns.items():
            frame[name] = column
        return frame


def _word_numbers(values: Column) -> Column:
    """From 1 for the words in the order that they were met, and 0 for anything else."""
    scaled = values * (1 / _CODE)
    numbers: Column = np.fmax(scaled, 0, out=scaled).astype(np.intp)
    return numbers


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
