"""Random draws that depend only on a seed and their own number, and cost O(size) however large the population."""

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.runtime.jit import compiled, inlined
from kmdr_service.runtime.threads import spread

# The first number of a key, so that draws for different purposes are independent.
MEMBERS, VALIDATION, TEST, FOLDS, ROUNDS, PREPARATION, RACE, SHARE = range(8)
_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's


def stream_of(key: tuple[int, ...]) -> np.uint64:
    return np.uint64(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])


def draw_ranks(key: tuple[int, ...], draws: range, population: int, size: int) -> Array:
    """(len(draws), size): for each draw, `size` distinct numbers below `population`, every such set equally likely."""
    if size == population:
        return np.broadcast_to(np.arange(size), (len(draws), size))
    stream, out = stream_of(key), np.empty((len(draws), size), np.int64)
    spread(lambda start, stop: _floyd(stream, draws[0] + start, population, out[start:stop]), len(draws), 4 * size)
    return out


def distinct(numbers: Array, bound: int) -> tuple[Array, Array]:
    """The sorted distinct values of `numbers`, which lie below `bound`, and the place of each number among them."""
    if bound > 16 * numbers.size:
        values, places = np.unique(numbers, return_inverse=True)
        return values, places
    present = np.zeros(bound, bool)
    present[numbers] = True
    values = np.flatnonzero(present)
    if len(values) == bound:
        return values, numbers
    table = np.empty(bound, np.int64)
    table[values] = np.arange(len(values))
    return values, table[numbers]


@inlined
def _mix(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inlined
def uniform(stream: np.uint64, number: int) -> float:
    """The stream's value of this number, from 0 to 1."""
    return float(np.int64(_mix(stream + np.uint64(number) * _STRIDE) >> np.uint64(11))) * 2.0**-53


@compiled
def _floyd(stream: np.uint64, first_draw: int, population: int, out: Array) -> None:
    """Floyd's sampling: for each top, take a random number up to it, or the top itself if that one is taken."""
    size, slots = out.shape[1], 16
    while slots < 3 * size:
        slots *= 2
    taken = np.empty(slots, np.int64)
    for draw in range(len(out)):
        taken[:] = -1
        state = _mix(stream + np.uint64(first_draw + draw))
        for place in range(size):
            top = population - size + place
            state += _STRIDE
            rank = int(_mix(state) % np.uint64(top + 1))
            slot = rank & (slots - 1)
            while taken[slot] >= 0:
                if taken[slot] == rank:
                    rank, slot = top, top & (slots - 1)
                else:
                    slot = (slot + 1) & (slots - 1)
            taken[slot] = out[draw, place] = rank
