"""Bars and labels as NumPy columns: what every adapter hands to the engine, and gets back."""

from typing import Any

import numpy as np

Column = np.ndarray[Any, Any]
