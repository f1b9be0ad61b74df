"""The command and the inspector show every kind of value, from raw reads."""

import html
import re
from array import array
from collections import ChainMap, UserList
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pandas as pd

from statekeep_cli._inspector.app import create_app
from support.command import run, run_json


def values(n):
    """Each of them differs with `n`."""
    times = pd.date_range("2026-01-01", periods=2, tz="Europe/Oslo")
    return {
        "matrix": np.arange(4).reshape(2, 2) + n,
        "odd": [np.complex64(n), np.timedelta64(n, "ns"), np.ma.array([n, 2], mask=[0, 1])],
        "large": np.full((1200, 1000), n, "i1"),
        "frame": pd.DataFrame({"a": [n, None], ("b", 1): ["x", "y"]}, times),
        "series": pd.Series([n], name=(1, 2)),
        "scalars": [pd.NA, pd.NaT, pd.Period("2026Q1") + n, pd.Interval(0, n), Decimal("sNaN")],
        "standard": [Fraction(n, 3), range(10**30 + n), slice(n), ..., re.compile("a" * n)],
        "containers": [array("d", [n]), ChainMap({n: 1}), UserList([n]), SimpleNamespace(a=n)],
        "proxy": MappingProxyType({"a": n}),
        "signal": Decimal(f"sNaN{n}"),
    }


def test_numpy_pandas_and_the_rest_are_shown_everywhere(keep):
    for n in (1, 2):
        keep.checkpointer.save_state("t", values(n))
    small = {name: value for name, value in values(1).items() if name != "large"}
    keep.store["k"] = small
    keep.conversation("t").add_messages(
        [
            message
            for value in small.values()
            for message in (value, {"role": "tool", "content": value}, {"role": value})
        ]
    )
    for command in ("threads -s x", "show t", "show t --state", "diff t", "get k", "history t"):
        assert run(*command.split()).out
    assert run_json("get", "k")["matrix"] == [[1, 2], [3, 4]]
    changed = {re.match(r"\w+", change["path"])[0] for change in run_json("diff", "t")["changes"]}
    assert changed == values(1).keys()

    client = create_app(keep).test_client()
    pages = [
        "/",
        "/chat?thread=t",
        "/chat?thread=t&raw=1",
        "/timeline?thread=t",
        "/keys",
        "/key?key=k",
    ]
    for address in pages:
        page = client.get(address)
        assert page.status_code == 200, address
        branches = set(map(html.unescape, re.findall(r'"(/branch\?[^"]+)"', page.text)))
        pages += branches.difference(pages)
    assert len(pages) > 10
