"""Generated rows to try the product on: two noisy rings in the plane, which no straight line separates."""

import numpy as np

# File name: rows, seed.
EXAMPLE_FILES = {"train.csv": (20_000, 0), "test.csv": (2_000, 1)}
RADII = {"inner": 1.0, "outer": 2.0}
NOISE = 0.25  # the rings lie four deviations apart, so the best possible rule is right on 97.7 % of rows


def example_csv(name: str = "train.csv") -> bytes:
    """The contents of one of `EXAMPLE_FILES`, the same every time."""
    rows, seed = EXAMPLE_FILES[name]
    random = np.random.default_rng(seed)
    ring = random.integers(len(RADII), size=rows)
    radius = random.normal(np.array(list(RADII.values()))[ring], NOISE)
    angle = random.uniform(0, 2 * np.pi, rows)
    table = zip(radius * np.cos(angle), radius * np.sin(angle), np.array(list(RADII))[ring], strict=True)
    return "".join(["x1,x2,label\n", *(f"{x1:.4f},{x2:.4f},{label}\n" for x1, x2, label in table)]).encode()
