"""The web page's examples: generated tables, each with a plan that shows one thing the product does."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.examples.customers import customers_csv
from kmdr_service.examples.rings import example_csv
from kmdr_service.training.params import Params, Plan, Search


@dataclass(frozen=True)
class Example:
    title: str
    summary: str
    plan: Plan
    csv: Callable[[], bytes]


def _csv(**columns: Array) -> bytes:
    cells = (values.round(4) if values.dtype.kind == "f" else values for values in columns.values())
    lines = (",".join(map(str, row)) for row in zip(*(values.tolist() for values in cells), strict=True))
    return "\n".join([",".join(columns), *lines, ""]).encode()


@functools.cache
def _checkerboard(rows: int = 20_000, squares: int = 8) -> bytes:
    points = np.random.default_rng(0).uniform(0, squares, (2, rows)).round(4)
    parity = points.astype(np.int64).sum(axis=0) % 2
    return _csv(x1=points[0], x2=points[1], square=np.array(["even", "odd"])[parity])


@functools.cache
def _spirals(rows: int = 6_000) -> bytes:
    random, names = np.random.default_rng(0), np.array(list("ABCDE"))
    arm, radius = random.integers(len(names), size=rows), np.sqrt(random.uniform(0.02, 1, rows))
    angle = 2 * np.pi * arm / len(names) + 4 * radius + random.normal(0, 0.26, rows)
    return _csv(x1=radius * np.cos(angle), x2=radius * np.sin(angle), arm=names[arm])


@functools.cache
def _waves(rows: int = 10_000) -> bytes:
    random = np.random.default_rng(0)
    x1, x2 = random.uniform(-3, 3, (2, rows))
    return _csv(x1=x1, x2=x2, height=np.sin(1.5 * x1) * np.cos(x2) + random.normal(0, 0.1, rows))


@functools.cache
def _clouds(rows: int = 5_000) -> bytes:
    random = np.random.default_rng(0)
    centres = np.array([[-2.0, -1.0], [2.0, -0.5], [0.0, 2.0]])
    points = centres[random.integers(len(centres), size=rows)] + 0.4 * random.standard_t(6, (rows, 2))
    return _csv(x1=points[:, 0], x2=points[:, 1])


GALLERY = {
    "customers": Example(
        "Customers",
        "A table with categories, a date and blanks. Auto chooses everything.",
        Plan(params=Params(auto=True, positive_label="left", random_state=1)),
        functools.cache(customers_csv),
    ),
    "rings": Example(
        "Rings",
        "Two classes. Accuracy settles as more sub-samples join the mean.",
        Plan(params=Params(C=10, subsample_size=64, random_state=1)),
        functools.cache(example_csv),
    ),
    "checkerboard": Example(
        "Checkerboard",
        "Too fine for small sub-samples, so it is refined to the exact SVM.",
        Plan(params=Params(C=100, gamma=2, refine=True, random_state=1)),
        _checkerboard,
    ),
    "spirals": Example(
        "Spirals",
        "Five classes, with a search over C and gamma.",
        Plan(
            params=Params(n_subsamples=4, subsample_size=256, random_state=1),
            search=Search(grid={"C": [0.1, 1, 10, 100], "gamma": [0.5, 2, 8, 32]}, folds=3),
        ),
        _spirals,
    ),
    "waves": Example(
        "Waves",
        "Regression on a noisy surface.",
        Plan(task="regression", params=Params(C=3, gamma=0.5, n_subsamples=32, random_state=1)),
        _waves,
    ),
    "clouds": Example(
        "Clouds",
        "No labels: one class, with the rarest rows flagged as outliers.",
        Plan(task="one_class", params=Params(nu=0.05, gamma=0.5, n_subsamples=32, subsample_size=512, random_state=1)),
        _clouds,
    ),
}
