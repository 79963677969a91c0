"""Settings that come from environment variables."""

import math
import os


def positive_number(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ValueError(f"{variable} is {text!r}, where a number above 0 such as {default:g} is needed")
    return value
