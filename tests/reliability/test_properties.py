"""Properties of the codec, the deltas and the encoding of names."""

import random
import re
import uuid

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import statekeep
from statekeep._codec import Codec
from statekeep._states.delta import _TAIL, apply, diff
from statekeep._storage.compression import compress, decompress
from statekeep.backend import connect, key_to_path, path_to_key
from support.scale import scaled
from support.values import exactly, names, values

examples = settings(max_examples=scaled(100, 500))
CODEC = Codec()


@examples
@given(values)
def test_a_value_comes_back_exactly(value):
    data = CODEC.encode(value)
    assert exactly(Codec().decode(decompress(compress(data)))) == exactly(value)
    CODEC.decode(data, raw=True)  # plain data needs no class, whatever is a key or a member


@examples
@given(values)
def test_a_value_is_the_same_on_the_slow_route(value):
    """A bytearray beside it sends the whole value through the encoder's walk in Python."""
    _, loaded = CODEC.decode(CODEC.encode([bytearray(), value]))
    assert exactly(loaded) == exactly(value)


def test_the_comparison_tells_apart_what_equality_does_not():
    alike = [1, 1.0, True, 0.0, -0.0, [1], (1,), {1}, {True}, {"a": 1, "b": 1}, {"b": 1, "a": 1}]
    assert len({repr(exactly(value)) for value in alike}) == len(alike)


noise = st.builds(
    lambda seed, n: random.Random(seed).randbytes(n), st.integers(), st.integers(0, 30_000)
)
repeats = st.builds(bytes.__mul__, st.binary(min_size=1, max_size=30), st.integers(0, 2000))
blobs = st.lists(st.binary() | noise | repeats, max_size=3).map(b"".join)


@st.composite
def edited(draw, base):
    """Runs of `base`, in any order and any number of times, among new bytes."""
    places = st.integers(0, len(base))
    runs = st.builds(lambda a, b: base[min(a, b) : max(a, b)], places, places)
    return b"".join(draw(st.lists(runs | st.binary(max_size=50), max_size=6)))[:200_000]


@examples
@given(blobs, blobs)
def test_a_delta_between_any_two_strings_gives_the_second(base, target):
    assert apply(base, [diff(base, target)]) == target


@examples
@given(blobs, st.data())
def test_a_chain_of_deltas_gives_every_version(base, data):
    current, deltas = base, []
    for _ in range(data.draw(st.integers(1, 6))):
        previous, current = current, data.draw(edited(current))
        deltas.append(diff(previous, current))
        assert apply(base, deltas) == current


def test_a_chain_with_thousands_of_pieces_gives_the_last_version():
    choose = random.Random(0)
    base, deltas = choose.randbytes(200_000), []
    current = bytearray(base)
    for _ in range(40):
        previous = bytes(current)
        for _ in range(100):
            at = choose.randrange(len(current))
            current[at : at + choose.randrange(4)] = choose.randbytes(choose.randrange(4))
        deltas.append(diff(previous, bytes(current)))
    assert apply(base, deltas) == current


@examples
@given(noise, st.integers(0, 30_000), st.integers(0, 3000), st.binary(max_size=300))
def test_a_delta_costs_about_what_changed(base, at, removed, inserted):
    target = base[:at] + inserted + base[at + removed :]
    # The end is left to compression, on purpose.
    assert len(diff(base, target)) <= len(inserted) + _TAIL + 200


@examples
@given(st.sets(names, min_size=1, max_size=6), st.integers(0, 101))
@example({"\uffff", "\U00010000", "\ud800\udc00", "\ue000"}, 1)
def test_names_stay_apart_and_in_order_as_keys_and_as_paths(chosen, cut):
    uri, ordered = f"memory://{uuid.uuid4().hex}", sorted(chosen)
    prefix = ordered[0][:cut]
    with statekeep.open(uri) as keep:
        tenant = keep.namespace(ordered[-1])
        tenant.store.set_many({name: name for name in chosen})
        assert list(tenant.store.items()) == [(name, name) for name in ordered]
        assert list(tenant.store.keys(prefix)) == [n for n in ordered if n.startswith(prefix)]
        assert keep.namespaces() == ordered[-1:]
    keys = connect(uri).store.scan("keys", "", 100)
    paths = [f"{key_to_path(key)}.sk" for key in keys]
    assert len(keys) == len(chosen)
    assert all(re.fullmatch("[0-9a-z]{1,64}/[0-9a-z]{1,800}", key) for key in keys)
    assert paths == sorted(paths)
    assert [path_to_key(path, ".sk") for path in paths] == keys
    assert all(len(segment) <= 255 for path in paths for segment in path.split("/"))


@pytest.mark.parametrize("path", ["keys/61", "keys/6/1.sk", "keys/.sk", "61.sk", "keys/É.sk"])
def test_a_path_that_no_key_gives_is_nobodys(path):
    assert path_to_key(path, ".sk") is None
