"""Where each coefficient lies in a point.

With more than two classes, a pair of classes uses the vectors of those two and is fitted to their rows, as every
one-against-one format requires. So rows and vectors fall into parts, one for each class. With a single output
there is one part.
"""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.sparse.matrix import starts_of
from kmdr_service.model.one_vs_one import class_pairs


class Layout:
    """A point holds each output's coefficients and then its intercept, output after output.

    An output is positive for the later class of its pair. The vectors lie part after part, `sizes` of each.
    """

    def __init__(self, sizes: Array) -> None:
        self.sizes, self.part_starts, parts = sizes, starts_of(sizes), len(sizes)
        if parts == 1:
            self.parts_of, rivals = np.zeros((1, 1), np.int64), np.zeros((1, 1), np.int64)
        else:
            first, second = class_pairs(parts)
            self.parts_of, rivals = np.column_stack([first, second]), np.column_stack([second - 1, first])
        self.outputs, counts = len(rivals), sizes[self.parts_of]
        self.starts = starts_of(counts.sum(axis=1) + 1)
        self.intercepts = self.starts[1:] - 1
        self.output_of = np.repeat(np.arange(self.outputs), np.diff(self.starts))
        # (parts, rivals): a part's outputs, which are the rows of `dual_coef`, and the sign of its class in each.
        self.outputs_of = np.empty((parts, max(parts - 1, 1)), np.int64)
        self.outputs_of[self.parts_of, rivals] = np.arange(self.outputs)[:, None]
        self.signs = (
            np.where(np.arange(parts)[:, None] > np.arange(parts - 1), 1.0, -1.0) if parts > 1 else np.ones((1, 1))
        )
        # (rivals, vectors): the place in a point of each entry of `dual_coef`.
        firsts = np.empty_like(self.outputs_of)
        firsts[self.parts_of, rivals] = self.starts[:-1, None] + counts.cumsum(axis=1) - counts
        vectors, owners = np.arange(sizes.sum()), np.repeat(np.arange(parts), sizes)
        self.places = firsts.T[:, owners] + vectors - self.part_starts[owners]
        self._vector_at = np.zeros(self.starts[-1], np.int64)
        self._vector_at[self.places] = vectors
        self._terms: dict[int, tuple[Array, Array, Array]] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def vectors_of(self, output: int) -> Array:
        return self._vector_at[self.starts[output] : self.intercepts[output]]

    def terms(self, part: int) -> tuple[Array, Array, Array]:
        """The coefficients of a part's outputs, end to end: their places, their vectors, and each output's count."""
        if part not in self._terms:
            outputs = self.outputs_of[part]
            counts = self.intercepts[outputs] - self.starts[outputs]
            places = np.arange(counts.sum()) + np.repeat(self.starts[outputs] - (counts.cumsum() - counts), counts)
            self._terms[part] = places, self._vector_at[places], counts
        return self._terms[part]

    def groups(self, part: int, point: Floats) -> Groups:
        """A kernel sum for each output of the part."""
        places, vectors, counts = self.terms(part)
        return Groups(starts_of(counts), vectors, point[places][None])

    def dots(self, a: Floats, b: Floats) -> Floats:
        """For each output."""
        return np.add.reduceat(a * b, self.starts[:-1])
