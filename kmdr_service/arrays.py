"""Names for the NumPy array types that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Matrix = Any  # rows of features: an Array, or `backends.sparse.matrix.SparseRows`
