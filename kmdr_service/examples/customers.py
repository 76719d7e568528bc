"""A generated table as businesses keep them: an id, categories, a date, amounts and blanks, and who has left."""

import numpy as np

from kmdr_service.arrays import Array

# File name: rows, seed.
TABLE_FILES = {"customers.csv": (1_200, 0), "new-customers.csv": (400, 1)}
SAMPLE_ROWS = [
    {"plan": "monthly", "town": "Oslo", "joined": "2024-09-01", "age": None, "bill": 95, "calls": 5},
    {"plan": "two-year", "town": "Lima", "joined": "2019-03-14", "age": 47, "bill": 40, "calls": 0},
]
_PLANS = {"monthly": 1.5, "yearly": -0.8, "two-year": -2.5}  # and what each adds to the log odds of leaving
_TOWNS = ["Graz", "Lima", "Oslo", "Perth", "Pune"]  # these say nothing about it


def customers_csv(name: str = "customers.csv") -> bytes:
    """The contents of one of `TABLE_FILES`, the same every time."""
    rows, seed = TABLE_FILES[name]
    random = np.random.default_rng(seed)
    plan, days = random.choice(len(_PLANS), rows, p=[0.5, 0.3, 0.2]), random.integers(30, 2_400, rows)
    age, bill, calls = random.integers(18, 80, rows), random.lognormal(4, 0.45, rows), random.poisson(1.5, rows)
    odds = np.array(list(_PLANS.values()))[plan] + 4 * np.exp(-days / 500) + 1.2 * calls + ((age - 50) / 18) ** 2
    odds += 4 * np.log(bill / 55) * (plan == 0) - 5.5

    def with_blanks(cells: Array, share: float) -> Array:
        return np.where(random.random(rows) < share, "", cells.astype(str))

    columns = {
        "customer_id": np.array([f"C{10_000 * (seed + 1) + row}" for row in range(rows)]),
        "plan": np.array(list(_PLANS))[plan],
        "town": with_blanks(random.choice(_TOWNS, rows), 0.03),
        "joined": (np.datetime64("2025-01-01") - days).astype(str),
        "age": with_blanks(age, 0.08),
        "bill": np.char.mod("%.2f", bill),
        "calls": calls.astype(str),
        "status": np.where(random.logistic(size=rows) < 1.5 * odds, "left", "stayed"),
    }
    return "".join(",".join(line) + "\n" for line in [columns, *zip(*columns.values(), strict=True)]).encode()
