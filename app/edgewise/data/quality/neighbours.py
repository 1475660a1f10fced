"""Finding the vectors that lie near each other, without comparing every pair.

The vectors are halved along random directions until small leaves remain, and each leaf is compared
in full. Near vectors seldom fall on opposite sides of a cut, and several such trees are searched.
"""

import math
from collections.abc import Iterator

import numpy as np

MOST_NEIGHBOURS = 16  # one tree pairs a vector with up to this many others

_LEAF = 512
_SAME_SIDE = 0.82  # how often a cut keeps together two unit vectors that correlate by 0.85
_MISSED = 0.03  # the share of such pairs that may be missed


def pairs_within(vectors: np.ndarray, radius: float, signs: np.ndarray) -> np.ndarray:
    """Return the pairs of float32 (n, d) vectors within `radius`, as sorted int64 (pairs, 2).

    A vector also stands for its product with each row of `signs`, such as its image's flips.
    A vector with many neighbours is only paired with the nearest.
    """
    count = len(vectors)
    codes = [np.zeros(0, np.int64)]
    for leaf in _leaves(vectors, signs):
        variants, indices = np.divmod(leaf, count)
        points = vectors[indices] * signs[variants]
        first, second = (indices[side] for side in _nearest(points, points, radius))
        codes.append((first * count + second)[first < second])
        codes.append((second * count + first)[second < first])
    return np.column_stack(np.divmod(np.unique(np.concatenate(codes)), max(count, 1)))


def pairs_between(queries: np.ndarray, others: np.ndarray, radius: float) -> np.ndarray:
    """Pair each query with its nearest `others` within `radius`, as sorted int64 (pairs, 2)."""
    vectors = np.vstack([queries, others])
    codes = [np.zeros(0, np.int64)]
    for leaf in _leaves(vectors, np.ones((1, vectors.shape[1]), np.float32)):
        rows, columns = leaf[leaf < len(queries)], leaf[leaf >= len(queries)]
        first, second = _nearest(vectors[rows], vectors[columns], radius)
        codes.append(rows[first] * len(others) + columns[second] - len(queries))
    return np.column_stack(np.divmod(np.unique(np.concatenate(codes)), max(len(others), 1)))


def _leaves(vectors: np.ndarray, signs: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the points in each leaf of each tree. Point `k * n + i` is `signs[k] * vectors[i]`."""
    count = len(vectors) * len(signs)
    if count <= _LEAF:
        yield np.arange(count)
        return
    depth = math.ceil(math.log2(count / _LEAF))
    chances = math.log(_MISSED) / math.log(1 - _SAME_SIDE**depth)
    random = np.random.default_rng(0)
    for _ in range(math.ceil(chances / len(signs))):  # each row of signs gives a pair one chance
        directions = random.standard_normal((vectors.shape[1], depth), np.float32)
        projections = np.vstack([vectors @ (directions * row[:, None]) for row in signs])
        nodes = [np.arange(count)]
        for places in projections.T:
            halved = (node[np.argsort(places[node], kind="stable")] for node in nodes)
            nodes = [half for node in halved for half in np.array_split(node, 2)]
        yield from nodes


def _nearest(rows: np.ndarray, columns: np.ndarray, radius: float) -> tuple[np.ndarray, ...]:
    """Return the row and column indices of each row's nearest columns within `radius`."""
    # This is the squared distance, halved and negated, without the term that a whole row shares.
    nearness = rows @ columns.T
    nearness -= np.einsum("ij,ij->i", columns, columns) / 2
    is_near = nearness >= (np.einsum("ij,ij->i", rows, rows)[:, None] - radius**2) / 2
    crowded = np.flatnonzero(is_near.sum(1, np.int32) > MOST_NEIGHBOURS)
    if len(crowded):
        order = np.argpartition(-nearness[crowded], MOST_NEIGHBOURS, axis=1)
        is_near[crowded[:, None], order[:, MOST_NEIGHBOURS:]] = False
    return np.divmod(np.flatnonzero(is_near), max(len(columns), 1))
