"""x"""

import math

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.data.moments import Moments
from kmdr_service.preprocessing.scaling import Scaling


def input_transform(kernel: Kernel, scaling: Scaling | None, moments: Moments) -> InputTransform:
    factor: Floats = scaling.factor if scaling else np.ones_like(moments.mean)
    if kernel.name == "rbf":
        # RBF ignores a shift. Columns that lie around zero stay there, which keeps sparse rows sparse.
        centre = np.where(moments.mean**2 > moments.variance / 4, moments.mean, 0.0)
        return InputTransform(kernel, centre, factor * math.sqrt(2 * kernel.gamma * math.log2(math.e)))
    offset = scaling.offset if scaling else np.zeros_like(factor)
    return InputTransform(kernel, offset, factor * (1 if kernel.name == "linear" else math.sqrt(kernel.gamma)))
