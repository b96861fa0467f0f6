"""Map, combine, shuffle and reduce."""

import time
from collections import UserString
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

import mammoth_dask as md
from tests.mapreduce.jobs import Pair, add, echo, eventually

PROCESSES = True


@dataclass(frozen=True)
class Name:
    text: str


@pytest.mark.slow
def test_values_come_in_the_parts_order_whichever_finishes_first(anywhere):
    def mapper(key, value, broadcast):
        time.sleep(0.01 * (6 - value))
        yield from [("b", (key, 0)), ("a", key), ("b", (key, 1))]

    reduced = md.iterate(dict(zip("zyxwvu", range(6))), mapper, lambda key, values: values)
    assert list(reduced.items()) == [("a", list("zyxwvu")), ("b", [(key, n) for key in "zyxwvu" for n in (0, 1)])]


def test_combiner_sees_one_part_at_a_time(anywhere):
    reduced = md.iterate([[1, 2], [], [3, 4, 5]], lambda key, part, _: [("sum", n) for n in part], combiner=add)
    assert reduced == {"sum": [3, 12]}


def test_mappers_may_return_nothing_or_a_mapping():
    assert md.iterate([0, 1], lambda key, value, _: {(1, 2): value} if value else None) == {(1, 2): [1]}
    assert md.iterate([], echo, add) == {}


def test_keys_that_cannot_be_sorted_meet_and_keep_their_first_order(anywhere):
    if anywhere:
        assert len(set(anywhere.run(lambda: hash("word")).values())) == 2

    def keys():
        words = [f"word {number}" for number in range(9)]
        return [*words, None, 3, b"x", ("a", None), frozenset("abc"), Name("n"), np.int64(7), (1, 2), int, "\ud800"]

    reduced = md.iterate(range(4), lambda key, value, _: [(key, 1) for key in keys()], add)
    assert list(reduced.items()) == [(key, 4) for key in keys()]


def test_equal_keys_of_different_types_meet(anywhere):
    spellings = [
        [1, 1.0, True, np.True_, np.float32(1), Fraction(1)],
        ["ab", np.str_("ab")],
        [b"cd", np.bytes_(b"cd")],
        [(3, "e"), Pair(3.0, np.str_("e"))],
        [np.datetime64("2000-01-01"), np.datetime64("2000-01-01T00", "ns")],
    ]
    for keys in spellings:
        assert list(md.iterate(keys, lambda key, value, _: [(value, 1)], add).values()) == [len(keys)]


def test_equal_keys_that_cannot_meet_are_refused(client):
    parts = [[str(number) for number in range(9)], [UserString(number) for number in range(9)]]
    with pytest.raises(TypeError, match="two unrelated types"):
        md.iterate(parts, lambda key, words, _: [(word, 1) for word in words], add)


def fail(*arguments):
    raise ZeroDivisionError("the user's own")


@pytest.mark.parametrize(
    ("role", "note"),
    [("mapper", "part 'east'"), ("combiner", "combiner, for key 'east'"), ("reducer", "reducer, for key 'east'")],
)
def test_exceptions_keep_their_type_and_say_where(anywhere, role, note):
    with pytest.raises(ZeroDivisionError, match=note) as caught:
        md.iterate({"east": [1]}, **{"mapper": echo, role: fail})
    assert "the user's own" in str(caught.value)
    if anywhere:  # while the traceback is still held
        eventually(lambda: len(anywhere.cluster.scheduler.tasks) <= 1)
