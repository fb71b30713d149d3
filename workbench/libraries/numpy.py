"""NumPy, whose arrays the core takes as they are."""

import operator

import numpy as np

from workbench.schema.arrays import as_array

to_host = from_host = as_array
call = operator.call


def owns(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)
