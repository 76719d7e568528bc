"""A kernel that is a Python function. Its values are worked out here, and training sees a precomputed kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from kmdr_service.arrays import Array
from kmdr_service.backends.kernels import KernelName
from kmdr_service.errors import InvalidInput
from kmdr_service.estimators.array_types import on_host

KernelArgument = KernelName | Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """As in scikit-learn, `function(A, B)` gets the rows as the caller gave them, so they may be texts or graphs."""

    function: Callable[[Any, Any], Any]
    training_rows: Any

    def values(self, X: Any) -> Array:
        """(rows of X, training rows)"""
        result = on_host(self.function(X, self.training_rows))
        values: Array = result.toarray() if sparse.issparse(result) else np.asarray(result)
        if values.shape != (wanted := (_count(X), _count(self.training_rows))):
            raise InvalidInput(f"the kernel function must return a matrix of shape {wanted}, and gave {values.shape}")
        return values


def _count(rows: Any) -> int:
    return int(rows.shape[0] if hasattr(rows, "shape") else len(rows))
