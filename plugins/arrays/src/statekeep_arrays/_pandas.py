"""pandas' frames, series, indexes, arrays and times, each as NumPy arrays and simpler values.

This imports nothing of pandas, and a raw read does not need it.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from statekeep.values import Kind, UnstorableError
from statekeep_arrays._numpy import MOST_LISTED, plain_masked, plain_time


def _kind(
    path: str,
    width: int,
    flatten: Callable[[Any], list[Any]],
    build: Callable[..., Any],
    plain: Callable[..., Any] = lambda first, *_: first,
) -> Kind:
    module, _, name = f"pandas.{path}".rpartition(".")
    return Kind(f"pandas.{name}", f"{module}:{name}", width, flatten, build, plain)


def _values(holder: Any) -> Any:
    """Return the array in a series or an index. It is NumPy's if the dtype is."""
    is_numpy = isinstance(holder.dtype, sys.modules["numpy"].dtype)
    return holder.to_numpy() if is_numpy else holder.array


def _series(pandas: Any, values: Any, index: Any = None, name: Any = None) -> Any:
    # The dtype is given, or pandas would infer one for an array of objects.
    return pandas.Series(values, index, values.dtype, name, copy=False)


def _settings(holder: Any) -> list[Any]:
    return [holder.attrs, holder.flags.allows_duplicate_labels]


def _with_settings(holder: Any, attrs: dict[Any, Any], allows_duplicates: bool) -> Any:
    holder.attrs = attrs
    holder.flags.allows_duplicate_labels = allows_duplicates
    return holder


def _frame_parts(frame: Any) -> list[Any]:
    return [
        [_values(column) for _, column in frame.items()],
        frame.index,
        frame.columns,
        *_settings(frame),
    ]


def _frame(pandas: Any, arrays: list[Any], index: Any, columns: Any, *settings: Any) -> Any:
    # By position, since labels may repeat.
    rows = pandas.RangeIndex(len(index))
    frame = pandas.DataFrame({n: _series(pandas, array) for n, array in enumerate(arrays)}, rows)
    frame.index, frame.columns = index, columns
    return _with_settings(frame, *settings)


def _plain_frame(arrays: list[Any], index: Any, columns: Any, *_: Any) -> dict[str, Any]:
    return {"columns": columns, "index": index, "data": _rows(arrays)}


def _rows(columns: list[Any], row: type = list) -> Any:
    if all(isinstance(column, list) for column in columns):
        return list(map(row, zip(*columns, strict=True)))
    return {"columns": columns}


def _frequency(value: Any) -> str | None:
    if value.freq is None:
        return None
    with suppress(ValueError):
        if sys.modules["pandas"].tseries.frequencies.to_offset(value.freqstr) == value.freq:
            return str(value.freqstr)
    raise UnstorableError(f"the frequency {value.freqstr} has settings that its name does not give")


def _index(pandas: Any, values: Any, name: Any) -> Any:
    return pandas.Index(values, values.dtype, name=name, tupleize_cols=False)


def _timed_index(name: str) -> Kind:
    return _kind(
        name,
        3,
        lambda v: [_values(v), v.name, _frequency(v)],
        lambda pandas, values, label, freq: getattr(pandas, name)(values, freq=freq, name=label),
    )


def _picked(choices: Any, codes: Any, *_: Any) -> Any:
    if isinstance(choices, list | range) and isinstance(codes, list):
        return [None if code < 0 else choices[code] for code in codes]
    return {"choices": choices, "codes": codes}


def _in_zone(moment: Any, zone: Any) -> Any:
    """Convert naive UTC times to `zone`, for a raw read."""
    if isinstance(moment, list):
        return [_in_zone(item, zone) for item in moment]
    if zone is not None and isinstance(moment, datetime):
        with suppress(OverflowError):
            return moment.replace(tzinfo=UTC).astimezone(zone)
    return moment


def _zoned(times: Any, zone: Any) -> Any:
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def _count(value: Any) -> int:
    return int(value.asm8.view("i8"))


def _masked(name: str) -> Kind:
    return _kind(
        f"arrays.{name}",
        2,
        lambda v: [v.to_numpy(v.dtype.numpy_dtype, na_value=False), v.isna()],
        lambda pandas, values, mask: getattr(pandas.arrays, name)(values, mask),
        plain_masked,
    )


def _string_parts(array: Any) -> list[Any]:
    has_na = array.dtype.na_value is sys.modules["pandas"].NA
    return [array.to_numpy(object, na_value=None).tolist(), array.dtype.storage, has_na]


def _strings(pandas: Any, items: list[Any], storage: str, has_na: bool) -> Any:
    missing = {} if has_na else {"na_value": float("nan")}
    return pandas.array(items, pandas.StringDtype(storage, **missing))


def _plain_range(start: int, stop: int, step: int, _: Any) -> Any:
    labels = range(start, stop, step)
    return labels if labels[MOST_LISTED:] else list(labels)


KINDS = [
    _kind("DataFrame", 5, _frame_parts, _frame, _plain_frame),
    _kind(
        "Series",
        5,
        lambda v: [_values(v), v.index, v.name, *_settings(v)],
        lambda pandas, *parts: _with_settings(_series(pandas, *parts[:3]), *parts[3:]),
        lambda values, index, name, *_: {"name": name, "index": index, "data": values},
    ),
    *(
        _kind(name, 2, lambda v: [_values(v), v.name], _index)
        for name in ("Index", "CategoricalIndex", "IntervalIndex", "PeriodIndex")
    ),
    *map(_timed_index, ("DatetimeIndex", "TimedeltaIndex")),
    _kind(
        "RangeIndex",
        4,
        lambda v: [v.start, v.stop, v.step, v.name],
        lambda pandas, *parts: pandas.RangeIndex(*parts[:3], name=parts[3]),
        _plain_range,
    ),
    _kind(
        "MultiIndex",
        3,
        lambda v: [list(v.levels), list(v.codes), list(v.names)],
        lambda pandas, levels, codes, names: pandas.MultiIndex(levels, codes, names=names),
        lambda levels, codes, _: _rows(list(map(_picked, levels, codes)), tuple),
    ),
    _kind(
        "Categorical",
        3,
        lambda v: [v.categories, v.codes, v.ordered],
        lambda pandas, choices, codes, ordered: pandas.Categorical.from_codes(
            codes, choices, ordered
        ),
        _picked,
    ),
    *map(_masked, ("IntegerArray", "FloatingArray", "BooleanArray")),
    *(
        _kind(f"arrays.{name}", 3, _string_parts, _strings)
        for name in ("StringArray", "ArrowStringArray")
    ),
    _kind(
        "arrays.DatetimeArray",
        2,
        lambda v: [(v if v.tz is None else v.tz_convert(None)).to_numpy(), v.tz],
        lambda pandas, times, zone: _zoned(pandas.array(times), zone),
        _in_zone,
    ),
    _kind("arrays.TimedeltaArray", 1, lambda v: [v.to_numpy()], lambda pandas, v: pandas.array(v)),
    _kind(
        "arrays.PeriodArray",
        2,
        lambda v: [v.asi8, str(v.dtype)],
        lambda pandas, ordinals, dtype: pandas.arrays.PeriodArray(ordinals, dtype=dtype),
        lambda ordinals, dtype: {"ordinals": ordinals, "dtype": dtype},
    ),
    _kind(
        "arrays.IntervalArray",
        3,
        lambda v: [v.left, v.right, v.closed],
        lambda pandas, *parts: pandas.arrays.IntervalArray.from_arrays(*parts),
        lambda left, right, _: _rows([left, right], tuple),
    ),
    _kind(
        "Timestamp",
        3,
        lambda v: [_count(v), v.unit, v.tz],
        lambda pandas, count, unit, zone: _zoned(
            pandas.Timestamp(sys.modules["numpy"].datetime64(count, unit)), zone
        ),
        lambda count, unit, zone: _in_zone(plain_time(count, unit, True), zone),
    ),
    _kind(
        "Timedelta",
        2,
        lambda v: [_count(v), v.unit],
        lambda pandas, *parts: pandas.Timedelta(sys.modules["numpy"].timedelta64(*parts)),
        lambda count, unit: plain_time(count, unit, False),
    ),
    _kind(
        "Period",
        3,
        lambda v: [str(v), v.ordinal, v.freqstr],
        lambda pandas, _, ordinal, freq: pandas.Period(ordinal=ordinal, freq=freq),
    ),
    _kind(
        "Interval",
        3,
        lambda v: [v.left, v.right, v.closed],
        lambda pandas, *parts: pandas.Interval(*parts),
        lambda left, right, _: (left, right),
    ),
    _kind("api.typing.NaTType", 0, lambda _: [], lambda pandas: pandas.NaT, lambda: None),
    _kind("api.typing.NAType", 0, lambda _: [], lambda pandas: pandas.NA, lambda: None),
]
