"""All-pairs Smith-Waterman-Gotoh: map tasks align blocks of the upper triangle, reducers assemble rows."""

from itertools import combinations_with_replacement

import numba
import numpy as np

import mammoth_dask as md


@numba.njit(nogil=True)
def local_score(first, second, match, mismatch, gap_open, gap_extend):
    """Return the best local alignment's score, where a gap of n letters scores gap_open + (n - 1) * gap_extend."""
    best = 0.0
    row = np.zeros(len(second))
    down = np.full(len(second), -np.inf)
    for letter in first:
        diagonal = 0.0
        left = 0.0
        across = -np.inf
        for j, other in enumerate(second):
            down[j] = max(down[j] + gap_extend, row[j] + gap_open)
            across = max(across + gap_extend, left + gap_open)
            left = max(0.0, diagonal + (match if letter == other else mismatch), down[j], across)
            diagonal = row[j]
            row[j] = left
            best = max(best, left)
    return best


def mapper(key, blocks, scoring):
    rows, columns = blocks
    for i, first in rows:
        for j, second in columns:
            if i <= j:
                score = local_score(first, second, *scoring)
                yield i, (j, score)
                yield j, (i, score)


def assemble_row(row, cells):
    return [score for _, score in sorted(dict(cells).items())]


def all_pairs(sequences, block=32, match=5.0, mismatch=-4.0, gap_open=-16.0, gap_extend=-4.0):
    """Return the symmetric matrix of the scores of all pairs of sequences."""
    numbered = list(enumerate(sequence.encode() for sequence in sequences))
    blocks = [numbered[start : start + block] for start in range(0, len(numbered), block)]
    parts = list(combinations_with_replacement(blocks, 2))
    rows = md.iterate(parts, mapper, assemble_row, broadcast=(match, mismatch, gap_open, gap_extend))
    return np.array(list(rows.values()))


if __name__ == "__main__":
    print(all_pairs(["GATTACAGATTACA", "GATTACATTTGATTACA", "CCCCGGGG"], block=2))
