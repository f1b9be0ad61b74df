"""NumPy, pandas, the rest of the standard library, and fields with a serializer of their own."""

import collections
import ipaddress
import json
import re
import sys
import time
import types
from array import array
from datetime import UTC, date, datetime
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pydantic
import pytest

from statekeep import EncodingError, Lenient
from statekeep._codec import Codec
from statekeep._runtime.jsonable import jsonable

CODEC = Codec()
STANDARD = [
    *(Fraction(1, 3), range(1, 10**30, 2), slice(None, (1,)), ..., re.compile("a+", re.I)),
    *(array("d", [1.5]), array("l", [-1]), collections.ChainMap({"a": 1}, {2: 3})),
    *(collections.UserDict(a=1), collections.UserList([1]), collections.UserString("a")),
    *(types.MappingProxyType({"a": 1}), types.SimpleNamespace(a=(1,)), time.gmtime(0)),
    *(
        date(2026, 1, 1).isocalendar(),
        ipaddress.ip_address("::1"),
        ipaddress.ip_network("10.0.0.0/8"),
    ),
    ipaddress.ip_interface("10.0.0.1/8"),
]
NUMPY = [
    *(np.arange(3).sum(), np.float64(0.1), np.float16(1), np.bool_(True), np.longlong(1)),
    *(np.longdouble(1) / 3, np.complex64(1j), np.str_(""), np.str_("a\0"), np.bytes_(b"a\0")),
    *(np.datetime64("2026-01"), np.timedelta64(3, "ns"), np.dtype(">i2"), np.ma.masked),
    *(
        np.array(1.5),
        np.zeros((0, 3)),
        np.arange(6).reshape(2, 3).T,
        np.arange(9, dtype=">u2")[::2],
    ),
    *(np.array(["é", "ab"]), np.array(["a"], "T"), np.array([[1, 2], None, (3,)], object)),
    np.array([(1, [2, 3])], [("a", "i1"), ("b", "f4", (2,))]),
    np.rec.array([(1, 2.0)], [("a", "i1"), ("b", "f8")]),
    np.ma.array([1, 2], mask=[0, 1], fill_value=7, hard_mask=True),
    np.ma.array([1, 2], "i1"),
    {np.str_("key"): 1},
]
TIMES = pd.date_range("2026-10-25", periods=2, freq="2h", tz="Europe/Oslo", name="at")
FRAME = pd.DataFrame(
    {
        "int": [1, 2],
        "text": ["a", None],
        "string": pd.array(["a", None], "string"),
        "object": pd.Series(["a", "b"], dtype=object),
        "nullable": pd.array([1, None], "UInt8"),
        "flag": pd.array([True, None]),
        "real": pd.array([1.5, None]),
        "category": pd.Categorical(["b", None], ["b", "a"], ordered=True),
        "zoned": TIMES,
        "naive": pd.to_datetime(["2026-01-01", None]).as_unit("s"),
        "span": pd.to_timedelta([1, None]),
        "period": pd.period_range("2026-01", periods=2, freq="M"),
        "bin": pd.cut([1, 5], 2),
        "interval": pd.interval_range(0, 2),
    }
)
FRAME.attrs["source"] = ("a", 1)
PANDAS = [
    *(FRAME, FRAME.iloc[:0], FRAME[["int", "int"]], pd.DataFrame(), pd.DataFrame(index=["a"])),
    *(FRAME.set_index(name)[[]] for name in FRAME),
    *(FRAME.set_index(["text", "zoned"]), FRAME["object"], pd.Series([1, 2], TIMES, name=(1, 2))),
    *(TIMES, pd.Timestamp("2026-10-25 01:30:00.000000001Z").tz_convert("Europe/Oslo")),
    *(pd.Timestamp("2026-01-01").as_unit("s"), pd.Timedelta(1), pd.Period("2026Q1")),
    *(pd.Interval(0, 1, "both"), pd.NaT, pd.NA, FRAME["span"].array, FRAME["naive"].array),
]


def named(value):
    return type(value).__name__


@pytest.mark.parametrize("value", [*STANDARD, *NUMPY, *PANDAS], ids=named)
def test_a_value_is_exact_and_shown_without_its_library(value, monkeypatch):
    data = CODEC.encode({"in": (value,)})
    (loaded,) = CODEC.decode(data)["in"]
    assert CODEC.encode({"in": (loaded,)}) == data
    assert (type(loaded), repr(loaded)) == (type(value), repr(value))
    if isinstance(value, pd.DataFrame):
        pd.testing.assert_frame_equal(loaded, value, check_exact=True, check_index_type=True)
        assert loaded.attrs == value.attrs
    if isinstance(value, np.ndarray) and value is not np.ma.masked:
        assert (loaded.dtype, loaded.flags.writeable) == (value.dtype, True)
    for library in ("numpy", "pandas"):
        monkeypatch.setitem(sys.modules, library, None)
    json.dumps(jsonable(CODEC.decode(data, raw=True)), allow_nan=False)


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (np.float32(1.5), 1.5),
        (np.arange(4, dtype=">i2").reshape(2, 2).T, [[0, 2], [1, 3]]),
        (np.ma.array(["a", "bc"], mask=[1, 0]), [None, "bc"]),
        (pd.Timestamp("2026-01-01T00:00Z"), datetime(2026, 1, 1, tzinfo=UTC)),
        (
            FRAME[["nullable", "category"]],
            {
                "columns": ["nullable", "category"],
                "index": [0, 1],
                "data": [[1, "b"], [None, None]],
            },
        ),
    ],
    ids=named,
)
def test_a_raw_read_gives_plain_data(value, plain):
    assert repr(CODEC.decode(CODEC.encode(value), raw=True)) == repr(plain)


def test_loading_does_not_import_a_library(monkeypatch):
    data = CODEC.encode(np.int8(1))
    monkeypatch.delitem(sys.modules, "numpy")
    with pytest.raises(EncodingError, match=r"imports=\['numpy'\]"):
        CODEC.decode(data)
    assert CODEC.decode(data, int) == 1
    assert "numpy" not in sys.modules


@pytest.mark.parametrize(
    "value",
    [
        np.zeros(1).view(type("WithUnits", (np.ndarray,), {})),
        np.zeros(1, np.dtype("f8", metadata={"unit": "m"})),
        type("Table", (pd.DataFrame,), {})(),
        pd.Series(pd.arrays.SparseArray([0, 1])),
        pd.date_range("2026", periods=2, freq=pd.offsets.CDay(holidays=["2026-01-02"])),
    ],
    ids=named,
)
def test_what_would_lose_something_is_refused(value):
    with pytest.raises(EncodingError, match=r"Cannot store value\['a'\]: "):
        CODEC.encode({"a": value})


class ObjectId:
    def __init__(self, text):
        self.text = text if isinstance(text, str) else text.text

    def __eq__(self, other):
        return self.text == other.text

    def __hash__(self):
        return hash(self.text)


Id = Annotated[
    ObjectId, pydantic.PlainValidator(ObjectId), pydantic.PlainSerializer(lambda v: v.text)
]


class Document(pydantic.BaseModel):
    id: Id
    links: list[Id] = []
    url: pydantic.HttpUrl | None = None
    count: Annotated[int, pydantic.AfterValidator(lambda n: n + 1)] = 0


class Decorated(pydantic.BaseModel):
    id: Any

    @pydantic.field_validator("id")
    @classmethod
    def _parse(cls, value):
        return ObjectId(value)

    @pydantic.field_serializer("id", when_used="json")
    def _text(self, value):
        return value.text


@pydantic.dataclasses.dataclass
class Record:
    id: Id


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize(
    "value",
    [
        Document(id="a", links=["b"], url="https://example.com", count=1),
        Decorated(id="a"),
        Record("a"),
    ],
    ids=named,
)
def test_a_field_is_stored_through_its_own_serializer(value, count):
    data = CODEC.encode(Lenient([value] * count, repr), is_state=True)
    assert CODEC.decode(data) == [value] * count
    assert CODEC.decode(data, raw=True)[0]["id"] == "a"


def test_a_serializer_that_loses_the_value_is_not_used():
    model = pydantic.create_model("Login", key=pydantic.SecretStr)
    with pytest.raises(EncodingError, match=r"value\.key: a pydantic"):
        CODEC.encode(model(key="hunter2"))
