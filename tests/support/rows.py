"""What a database backend must do when its rows are changed behind its back."""

import pytest

import statekeep


def check_damage_is_reported(uri, damage):
    """`damage()` spoils the store's one log, which has three records."""
    with statekeep.open(uri, cache_bytes=0) as keep:
        for step in range(3):
            keep.conversation("chat").add_messages([step])
        damage()
        with pytest.raises(statekeep.CorruptDataError, match="'chat'"):
            keep.conversation("chat").list_messages()
        keep.checkpointer.delete_thread("chat")
        assert keep.verify() == []
