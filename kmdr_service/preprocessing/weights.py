"""Feature weights, from the caller's list or names to a factor for each prepared feature."""

from collections.abc import Mapping, Sequence

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.preprocessing.preparation import coded_features
from kmdr_service.preprocessing.step import Feature

FeatureWeights = Sequence[float] | Mapping[str, float]


def weights_by_name(given: FeatureWeights, columns: Columns, width: int) -> Mapping[str, float]:
    """A list has a weight for each column, or for each feature of the public matrix. Unknown names are refused."""
    coded = coded_features(columns, width)
    sources = list(dict.fromkeys(feature.source for feature in coded))
    if not isinstance(given, Mapping):
        for names in (sources, columns.feature_names or sources, columns.input_names):
            if len(names) == len(given):
                return dict(zip(names, given, strict=True))
        raise InvalidInput(f"feature_weights has {len(given):,} values, and the data has {len(sources):,} columns")
    known = set(sources)
    for name in given:
        # A derived feature is named after its column, as in "town=Oslo" or "age is blank".
        if name not in known and not any(mark in " =" and name[:at] in known for at, mark in enumerate(name[:1000])):
            shown = ", ".join(sources[:20]) + " ..." * (len(sources) > 20)
            raise InvalidInput(f"feature_weights names {name[:100]!r}, which is no feature; the columns are {shown}")
    return given


def factors_for(weights: Mapping[str, float], features: Sequence[Feature]) -> Floats:
    """A feature that is not named takes its column's weight, or else 1. Hashed words take their text's."""
    own = np.array([weights.get(it.name, weights.get(it.source, 1.0)) for it in features], np.float64)
    return np.concatenate([own, own.repeat([it.words for it in features])])
