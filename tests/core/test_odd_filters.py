"""Filters and values that are nested too deep, or that cannot be compared."""

from decimal import Decimal
from functools import reduce

import pytest

import statekeep
from statekeep.adapter import compile_filter


def nested(levels, wrap=lambda inner: {"a": inner}):
    return reduce(lambda inner, _: wrap(inner), range(levels), 1)


def endless():
    where = {}
    where["a"] = where["b"] = where
    return where


TOO_DEEP = {
    "dicts": lambda: nested(100_000),
    "lists": lambda: {"a": nested(100_000, lambda inner: [inner])},
    "operand": lambda: {"a": {"$eq": nested(100_000)}},
    "itself": endless,
}


@pytest.mark.parametrize("make", TOO_DEEP.values(), ids=TOO_DEEP)
def test_what_is_too_deep_is_refused_with_the_limit(make):
    keep, value = statekeep.open("memory://"), make()
    for call in (
        lambda: keep.checkpointer.recent_threads(where=value),
        lambda: keep.checkpointer.update_thread("t", metadata=value),
        lambda: keep.conversation("t").add_messages(["Hi"], metadata=value),
        lambda: statekeep.jsonable(value),
    ):
        with pytest.raises(statekeep.StatekeepError, match=r"200 levels|contains itself"):
            call()
    assert keep.checkpointer.list_threads() == []


def test_a_filter_may_have_200_levels():
    assert compile_filter(nested(200))(nested(200))
    assert not compile_filter(nested(200))(nested(199))
    with pytest.raises(statekeep.LimitError, match="200 levels"):
        compile_filter(nested(201))


@pytest.mark.parametrize("nan", [float("nan"), Decimal("NaN"), Decimal("sNaN")], ids=repr)
@pytest.mark.parametrize("number", [Decimal(1), 1, 1.5, "1"], ids=repr)
def test_nan_is_neither_equal_nor_in_order(nan, number):
    for stored, operand in ((nan, number), (number, nan), (nan, nan)):
        threads = statekeep.open("memory://").checkpointer
        threads.update_thread("t", metadata={"n": stored})
        for test in (operand, *({op: operand} for op in ("$eq", "$gt", "$gte", "$lt", "$lte"))):
            assert threads.recent_threads(where={"n": test}).threads == []
        assert len(threads.recent_threads(where={"n": {"$ne": operand}}).threads) == 1


def test_text_is_not_in_order_with_a_number_past_a_float():
    assert not compile_filter({"n": {"$lt": 10**400}})({"n": "five"})
    assert not compile_filter({"n": {"$gt": 10**400}})({"n": "5"})
