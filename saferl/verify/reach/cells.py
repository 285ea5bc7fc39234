"""A growing set of grid cells, asked about whole ranges of cells at a time."""

import numpy as np

from saferl.core.arrays import Bools, Ints
from saferl.core.jit import kernel

_INDEX_BITS = 46
MAX_TAGS = 1 << 17
_EMPTY = -1
_ADDED_AT_ONCE = 1 << 20
_NEVER = np.iinfo(np.int64).max // 4


class CellSet:
    """Each cell has a tag, which is part of its identity, and the earliest position at which it is entered.

    Cells are numbered in the order of their arrival. A range is a first and a last index, of shape (rows, ranges).
    """

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        self._bits = _INDEX_BITS // dimensions
        #: Indices must lie strictly within this distance of zero.
        self.limit = 1 << (self._bits - 1)
        self._table = np.full(1 << 12, _EMPTY)
        self._keys = np.empty(1 << 11, np.int64)
        self._earliest = np.empty(1 << 11, np.int64)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def earliest(self) -> Ints:
        return self._earliest[: self._count]

    def tags(self, cells: Ints | slice) -> Ints:
        return self._keys[: self._count][cells] >> _INDEX_BITS

    def indices(self, cells: Ints | slice) -> Ints:
        shifts = self._bits * np.arange(self._dimensions)[:, None]
        return ((self._keys[: self._count][cells] >> shifts) & (2 * self.limit - 1)) - self.limit

    def covers(self, low: Ints, high: Ints, tags: Ints, positions: Ints) -> Bools:
        """Whether every cell of a range is present, and entered no later than the range's position."""
        out = np.empty(len(tags), bool)
        firsts, positions = self._first_keys(low, tags), np.ascontiguousarray(positions)
        _covers(self._table, self._keys, self._earliest, firsts, _spans(low, high), self._bits, positions, out)
        return out

    def add(self, low: Ints, high: Ints, tags: Ints, positions: Ints) -> Ints:
        """Returns the cells that are new, or now entered earlier."""
        firsts, spans, positions = self._first_keys(low, tags), _spans(low, high), np.ascontiguousarray(positions)
        sizes = np.prod(spans + 1, axis=1)
        # Ranges overlap, so room for all of them at once would be far too much.
        groups = np.flatnonzero(np.diff(np.cumsum(sizes) // _ADDED_AT_ONCE)) + 1
        found = []
        for group in np.split(np.arange(len(sizes)), groups):
            changed = np.empty(sizes[group].sum(), np.int64)
            self._reserve(int(self._count + len(changed)))
            self._count, count = _add(
                self._table, self._keys, self._earliest, self._count, firsts[group], spans[group], self._bits,
                positions[group], changed,
            )  # fmt: skip
            found.append(changed[:count].copy())
        return np.unique(np.concatenate(found))

    def _first_keys(self, low: Ints, tags: Ints) -> Ints:
        shifts = self._bits * np.arange(self._dimensions)[:, None]
        return np.asarray(((low + self.limit) << shifts).sum(axis=0) + (tags << _INDEX_BITS))

    def _reserve(self, count: int) -> None:
        if count > len(self._keys):
            size = 1 << count.bit_length()
            self._keys, self._earliest = np.resize(self._keys, size), np.resize(self._earliest, size)
            self._table = np.full(2 * size, _EMPTY)
            _rehash(self._table, self._keys, self._count)


def _spans(low: Ints, high: Ints) -> Ints:
    return np.ascontiguousarray(np.maximum(high - low, 0).T)


@kernel
def _slot(table: Ints, keys: Ints, key: int) -> int:
    """Open addressing: where the key's cell number stands in the table, or the empty slot in which it would."""
    mask = len(table) - 1
    slot = np.int64((np.uint64(key ^ (key >> 29)) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(34))
    while table[slot & mask] != _EMPTY and keys[table[slot & mask]] != key:
        slot += 1
    return int(slot & mask)


@kernel
def _next_key(key: int, first: int, span: Ints, bits: int) -> int:
    """Counts through a range like an odometer. -1 after its last cell."""
    for axis in range(len(span)):
        offset = ((key - first) >> (bits * axis)) & ((1 << bits) - 1)
        if offset < span[axis]:
            return key + (1 << (bits * axis))
        key -= offset << (bits * axis)
    return -1


@kernel
def _rehash(table: Ints, keys: Ints, count: int) -> None:
    for cell in range(count):
        table[_slot(table, keys, keys[cell])] = cell


@kernel
def _covers(
    table: Ints, keys: Ints, earliest: Ints, firsts: Ints, spans: Ints, bits: int, positions: Ints, out: Bools
) -> None:
    for index in range(len(firsts)):
        key = firsts[index]
        while key >= 0:
            cell = table[_slot(table, keys, key)]
            if cell == _EMPTY or earliest[cell] > positions[index]:
                break
            key = _next_key(key, firsts[index], spans[index], bits)
        out[index] = key < 0


@kernel
def _add(
    table: Ints,
    keys: Ints,
    earliest: Ints,
    count: int,
    firsts: Ints,
    spans: Ints,
    bits: int,
    positions: Ints,
    changed: Ints,
) -> tuple[int, int]:
    found = 0
    for index in range(len(firsts)):
        key = firsts[index]
        while key >= 0:
            slot = _slot(table, keys, key)
            if table[slot] == _EMPTY:
                table[slot], keys[count], earliest[count] = count, key, _NEVER
                count += 1
            if positions[index] < earliest[table[slot]]:
                earliest[table[slot]], changed[found] = positions[index], table[slot]
                found += 1
            key = _next_key(key, firsts[index], spans[index], bits)
    return count, found
