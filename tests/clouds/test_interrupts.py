"""Each vendor's client hangs, or stalls, after an interrupt at some of its points."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import statekeep
from support.backends import CLOUDS
from support.interrupts import Interrupter


@pytest.mark.parametrize("backend", CLOUDS)
def test_only_the_interrupted_call_fails(request, backend):
    keep = statekeep.open(request.getfixturevalue(f"{backend}_uri"))
    interrupter, elsewhere = Interrupter(), ThreadPoolExecutor(1)
    for number in count():
        was_interrupted = interrupter.run(lambda: keep.store.set("k", "interrupted"))
        elsewhere.submit(keep.store.set, "k", number).result(30)
        assert keep.store.get("k") == number, interrupter.where
        if not was_interrupted:
            break
    assert {type(error) for error in interrupter.caught} == {KeyboardInterrupt}
    keep.close()
