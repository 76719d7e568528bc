"""Models with random coefficients, for tests of what happens to a model after training."""

import dataclasses

import numpy as np

from kmdr_service.backends.kernels import Kernel
from kmdr_service.model.model import Model

KERNELS = [Kernel("linear"), Kernel("poly", 0.3, 3, 0.7), Kernel("rbf", 0.3), Kernel("sigmoid", 0.3, coef0=-0.2)]
TASKS = {
    "two classes": {"classes": np.array([-1, 4])},
    "five classes": {"classes": np.array([-7, 0, 2, 3, 11])},
    "imported": {"classes": np.arange(4), "tie_order": np.array([2, 0, 3, 1])},
    "regression": {"task": "regression"},
    "one class": {"task": "one_class"},
}
ROWS = np.random.default_rng(1).normal(size=(300, 4))
# Its vectors list one feature: f = exp(-|x - 1|^2) - exp(-|x + 1|^2).
NARROW_LIBSVM_MODEL = (
    "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 -1\nnr_sv 1 1\n"
    "SV\n1 1:1\n-1 1:-1\n"
)


def made_model(kernel=KERNELS[2], task="classification", classes=None, vectors_a_class=6, **changes):
    rng = np.random.default_rng(0)
    n_groups = 1 if classes is None else len(classes)
    n_vectors, n_outputs = vectors_a_class * n_groups, max(1, n_groups * (n_groups - 1) // 2)
    sigmoids = np.column_stack([rng.uniform(-2, -0.1, n_outputs), rng.normal(size=n_outputs)])
    model = Model(
        task=task,
        kernel=kernel,
        support_vectors=rng.normal(size=(n_vectors, 4)) * (rng.uniform(size=(n_vectors, 4)) < 0.8),
        dual_coef=rng.normal(size=(max(1, n_groups - 1), n_vectors)),
        intercept=rng.normal(size=n_outputs) / 4,
        class_sizes=np.full(n_groups, vectors_a_class),
        support=np.arange(n_vectors),
        classes=classes,
        sigmoids=None if classes is None else sigmoids,
    )
    return dataclasses.replace(model, **changes)
