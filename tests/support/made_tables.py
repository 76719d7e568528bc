"""A generated table with a column of each kind, and its preparation by pandas alone, as an oracle."""

import numpy as np
import pandas as pd

TOWNS = ["Lima", "Oslo", "Pune"]


def customers(rows, seed=0):
    """The frame, and a number for each row that depends on every feature."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "ticket": [f"T-{seed}-{row}" for row in range(rows)],
            "age": generator.integers(18, 80, rows).astype(float),
            "income": generator.lognormal(10, 1, rows).round(2),
            "member": generator.integers(0, 2, rows),
            "town": generator.choice(TOWNS, rows).astype(object),
            "joined": np.datetime64("2020-01-01") + generator.integers(0, 900, rows).astype("timedelta64[D]"),
        }
    )
    target = frame.age / 20 + np.log(frame.income) + frame.member + 2 * (frame.town == "Oslo")
    target += (frame.joined.dt.day_of_week > 4) + 0.2 * generator.normal(size=rows)
    frame.loc[::7, "age"] = np.nan
    frame.loc[[3, 5], "town"] = ["Graz", "Turku"]
    return frame, target.to_numpy()


def graded_customers(rows, seed=0):
    """With the label `grade`, which is high or low, as the last column."""
    frame, target = customers(rows, seed)
    return frame.assign(grade=np.where(target > np.median(target), "high", "low"))


def as_csv(frame):
    return frame.to_csv(index=False).encode()


def prepared(frame, training, scaling="numeric"):
    """The features of `frame` for a model trained on `training`, in no particular order."""

    def numbers(table):
        days = (table.joined - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
        year = 2 * np.pi * days / 365.2425
        age, income = (table[name].fillna(training[name].median()) for name in ("age", "income"))
        return np.column_stack([age, income, days, table.joined.dt.day_of_week, np.sin(year), np.cos(year)])

    def ranks(values, known):
        quantiles = pd.Series(np.linspace(0, 1, 33)).groupby(np.quantile(known, np.linspace(0, 1, 33))).mean()
        return np.interp(values, quantiles.index, quantiles)

    X, known = numbers(frame), numbers(training)
    if scaling == "rank":
        X[:, :4], known[:, :4] = (np.column_stack(list(map(ranks, part.T[:4], known.T))) for part in (X, known))
    flags = [frame.member, frame.age.isna(), *(frame.town == town for town in TOWNS), ~frame.town.isin(TOWNS)]
    return np.column_stack([(X - known.mean(axis=0)) / known.std(axis=0), *flags])
