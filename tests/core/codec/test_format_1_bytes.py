"""Lists of models as format 1 packed them, with tags that do not cover the fields' types."""

import pydantic
import pytest

from statekeep._codec import Codec

# The first release's bytes for eight of `app.Note(count=n)`, where `count` is an int.
STORED = bytes.fromhex(
    "c90000009c1fdd000000219195ce6e073129a86170703a4e6f746591a5636f756e74c291a5636f756e74ce6e0731"
    "2981a5636f756e7400c0c0ce6e07312981a5636f756e7401c0c0ce6e07312981a5636f756e7402c0c0ce6e073129"
    "81a5636f756e7403c0c0ce6e07312981a5636f756e7404c0c0ce6e07312981a5636f756e7405c0c0ce6e07312981"
    "a5636f756e7406c0c0ce6e07312981a5636f756e7407c0c0"
)


@pytest.mark.parametrize("annotation", [int, float, str])
def test_an_old_list_of_models_loads_and_its_types_are_checked(annotation):
    config = pydantic.ConfigDict(coerce_numbers_to_str=True)
    note = pydantic.create_model("Note", __module__="app", __config__=config, count=annotation)
    codec = Codec()
    codec.classes.register(note)
    assert codec.decode(STORED) == [note(count=n) for n in range(8)]
    assert codec.decode(STORED, raw=True) == [{"count": n} for n in range(8)]
