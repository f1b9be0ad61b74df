"""Zeroing the copies of deleted rows that `secure_delete` misses, without rebuilding the file.

When SQLite moves rows between pages, it can leave their old bytes in a page's gap: the unallocated
space between its cell pointers and its cells (sqlite.org/fileformat2.html#b_tree_pages). No
statement clears a gap, so this writes zeros there itself. SQLite never reads a gap, so neither a
reader nor a crash can tell how far that has come.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from sqlite3 import Cursor

_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_TREES = """
    SELECT name, rootpage FROM sqlite_master
    WHERE tbl_name IN ('statekeep_items', 'statekeep_logs', 'statekeep_records') AND rootpage
"""
_RECORD = "SELECT substr(CAST(data AS BLOB), 1, ?) FROM statekeep_records WHERE id = ?"
# What precedes a record's data: the last byte of the cell's size, its id, and the columns' types.
_HEAD = re.compile(rb"[\0-\x7f]([\x80-\xff]{4,7}[\0-\x7f])[\x03-\x07]\0[\x80-\xff]*[\0-\x7f]")
# Old cell pointers and the headers of free blocks are numbers below 4,096, so never have this.
_NOT_A_NUMBER = re.compile(rb"[\x10-\xff]{2}")
_MOST_BYTES_OF_NUMBERS = 32


class _UnknownLayoutError(Exception):
    """The file is damaged, or an extension of SQLite has a say in its pages."""


def scrub(cursor: Cursor, path: bytes) -> bool:
    """Zero the gaps of our pages, or return False if that cannot be done safely.

    The caller holds the write lock on another connection, and has copied all the WAL into the file.
    """
    file = _borrowed_descriptor(path)
    if file is None:
        return False
    size = cursor.execute("PRAGMA page_size").fetchall()[0][0]
    stale = []
    try:
        for name, root in cursor.execute(_TREES).fetchall():
            for offset, gap in _gaps(file, size, root):
                # Most copies are of records that still exist, and zeroing those is a waste.
                has_records = name == "statekeep_records"
                if not (_has_only_live_records(cursor, gap) if has_records else _is_numbers(gap)):
                    stale.append((offset, len(gap)))
    except (_UnknownLayoutError, struct.error):
        return False
    return all(os.pwrite(file, bytes(length), offset) == length for offset, length in stale)


def _borrowed_descriptor(path: bytes) -> int | None:
    """One that SQLite has open, and keeps open while it has a lock on the file.

    Closing one of our own would drop all this process's locks on the file.
    """
    database = os.stat(path)
    for file in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):
            if os.path.samestat(os.fstat(file), database):
                os.pwrite(file, b"", 0)  # this fails if it is open only for reading
                header = os.pread(file, 21, 0)
                # An extension keeps checksums in the bytes that it reserves in each page.
                return file if header.startswith(b"SQLite format 3") and header[20] == 0 else None
    return None


def _gaps(file: int, size: int, root: int) -> Iterator[tuple[int, bytes]]:
    """The offset and the bytes of each gap in a b-tree that may have some of a row."""
    pending, seen, zeros = [root], {0, 1}, bytes(size)
    while pending:
        if (number := pending.pop()) in seen:
            raise _UnknownLayoutError
        seen.add(number)
        page = os.pread(file, size, offset := (number - 1) * size)
        kind, _, count, end = struct.unpack_from(">BHHH", page)
        is_leaf = kind in (_INDEX_LEAF, _TABLE_LEAF)
        header, end = 8 if is_leaf else 12, end or 65536
        cells, start = struct.unpack_from(f">{count}H", page, header), header + 2 * count
        is_known = is_leaf or kind in (_INDEX_INTERIOR, _TABLE_INTERIOR)
        if not (is_known and start <= end <= min(cells, default=size) <= len(page) == size):
            raise _UnknownLayoutError
        if not is_leaf:
            pending += [int.from_bytes(page[at : at + 4]) for at in (8, *cells)]
        # A table's interior pages have only numbers, but its root was once a leaf.
        if (kind != _TABLE_INTERIOR or number == root) and not zeros.startswith(page[start:end]):
            yield offset + start, page[start:end]


def _has_only_live_records(cursor: Cursor, gap: bytes) -> bool:
    """Whether all that a gap holds is the starts of records that exist, and SQLite's numbers."""
    end = 0
    while True:
        # The first byte of a head may have matched the record before it, by chance.
        head = _HEAD.search(gap, end - 1)
        if not _is_numbers(gap[end : max(0, head.start() - 1) if head else None]):
            return False
        if head is None:
            return True
        row = sum((byte & 127) << 7 * place for place, byte in enumerate(reversed(head[1])))
        if not (found := cursor.execute(_RECORD, (len(gap), row)).fetchall()):
            return False
        end = head.end() + _common_length(found[0][0] or b"", gap[head.end() :])


def _is_numbers(data: bytes) -> bool:
    return len(data) - data.count(0) <= _MOST_BYTES_OF_NUMBERS and not _NOT_A_NUMBER.search(data)


def _common_length(first: bytes, second: bytes) -> int:
    length = min(len(first), len(second))
    difference = int.from_bytes(first[:length]) ^ int.from_bytes(second[:length])
    return length - (difference.bit_length() + 7) // 8
