"""Duplicate rows, found with an open-addressing hash table."""

from functools import partial

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_BLOCK_VALUES = 1 << 19
_PREFETCH_ROWS = 16


@kernel
def _hash_rows(words: Ints, hashes: Ints, start: int, stop: int) -> None:
    for row in range(start, stop):
        value = 0
        for offset in range(row * words.shape[1], (row + 1) * words.shape[1]):
            word = simd.load_scalar(words, offset)
            value = (value ^ word ^ (word >> 32)) * 0x2545_F491_4F6C_DD1D
            value ^= value >> 29
        hashes[row] = value


@kernel
def _insert_rows(
    words: Ints, hashes: Ints, start: int, stop: int, hash_table: Ints, first_occurrences: Ints
) -> None:
    for row in range(start, stop):
        simd.prefetch_element(hash_table, hashes[min(row + _PREFETCH_ROWS, stop - 1)] & len(hash_table) - 1)
        bucket = hashes[row]
        while True:
            bucket &= len(hash_table) - 1
            if hash_table[bucket] < 0:
                hash_table[bucket] = first_occurrences[row] = row
                break
            other_row, column = hash_table[bucket], 0
            while column < words.shape[1] and words[row, column] == words[other_row, column]:
                column += 1
            if column == words.shape[1]:
                first_occurrences[row] = other_row
                break
            bucket += 1


def find_first_occurrences(values: Matrix, execution: ExecutionContext) -> Ints:
    """Return, for each row of `values`, the lowest index of a row with the same bits."""
    words = as_float64(values).view(np.int64)
    hash_table = np.full(4 << len(words).bit_length(), -1, np.int32)
    hashes, first_occurrences = np.empty(len(words), np.int64), np.empty(len(words), np.int64)
    block_size = max(1, _BLOCK_VALUES // words.shape[1])
    execution.map_blocks(partial(_hash_rows, words, hashes), len(words), block_size)
    for start in range(0, len(words), block_size):
        execution.raise_if_stopped()
        _insert_rows(words, hashes, start, min(start + block_size, len(words)), hash_table, first_occurrences)
    return first_occurrences
