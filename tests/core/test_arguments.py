import inspect
from datetime import datetime

import pytest

import statekeep
from statekeep import ConfigError, LimitError

CALLS = [
    ("keep.store.set('', 1)", ConfigError, "empty"),
    ("keep.store.get(5)", TypeError, "not int"),
    ("keep.store.set('x' * 401, 1)", LimitError, "limit is 400"),
    ("keep.store.set('k', 1, ttl=0)", ConfigError, "ttl"),
    ("keep.store.set('k', 1, ttl=-1)", ConfigError, "ttl"),
    ("keep.store.set('k', 1, ttl=float('nan'))", ConfigError, "ttl"),
    ("keep.store.set('k', 1, ttl='1h')", TypeError, "ttl"),
    ("keep.store.set('k', 1, if_version=3)", TypeError, "condition"),
    ("keep.store.set_many({'k': 1, '': 2})", ConfigError, "empty"),
    ("keep.store.get_many('key')", TypeError, "lone str"),
    ("keep.namespace('')", ConfigError, "namespace"),
    ("keep.conversation(None)", TypeError, "thread id"),
    ("keep.conversation('t', message_limit=0)", ConfigError, "message_limit"),
    ("chat.add_messages('hello')", TypeError, "lone str"),
    ("chat.add_messages({'role': 'user'})", TypeError, "lone dict"),
    ("chat.add_messages(statekeep.Message(role='user', parts=[]))", TypeError, "lone Message"),
    ("chat.add_messages([1, 2], ids=['a'])", ConfigError, "2 messages but 1 ids"),
    ("chat.add_messages([1], ids=[7])", TypeError, "message id"),
    ("chat.list_messages(last=-1)", ConfigError, "last"),
    ("chat.update_from_state({'msgs': []})", ConfigError, "serialize"),
    ("keep.checkpointer.save_state('t', 1, metadata=[1])", TypeError, "metadata"),
    ("keep.checkpointer.history('t', limit='2')", TypeError, "limit"),
    ("keep.checkpointer.prune('t')", ConfigError, "keep_last or older_than"),
    ("keep.checkpointer.prune('t', older_than=datetime.now())", ConfigError, "time zone"),
    ("keep.checkpointer.put_thread({'thread_id': 't'})", TypeError, "ThreadInfo"),
    ("statekeep.Keep.recreate({})", ConfigError, "to_dict"),
]


@pytest.mark.parametrize(("call", "kind", "cause"), CALLS, ids=[call for call, _, _ in CALLS])
def test_a_bad_argument_is_named_and_writes_nothing(call, kind, cause):
    keep = statekeep.open("memory://")
    names = {"keep": keep, "chat": keep.conversation("t"), "statekeep": statekeep}
    with pytest.raises(kind, match=cause) as caught:
        eval(call, {**names, "datetime": datetime})
    assert isinstance(caught.value, statekeep.StatekeepError)
    assert list(keep.dump()) == []


@pytest.mark.parametrize(
    "cls", [statekeep.Keep, statekeep.Store, statekeep.Checkpointer, statekeep.Conversation]
)
def test_every_method_that_touches_storage_has_an_async_twin(cls):
    public = {name for name, _ in inspect.getmembers(cls, callable) if name[0] != "_"}
    twins = {name for name in public if name[0] == "a" and name[1:] in public}
    without = public - twins - {name[1:] for name in twins}
    assert without <= {
        "arun",
        "conversation",
        "lock",
        "memories",
        "namespace",
        "register",
        "stats",
        "to_dict",
        "view",
    }
    for name in twins:
        sync, twin = (inspect.signature(getattr(cls, n)).parameters for n in (name[1:], name))
        assert sync.keys() == twin.keys()
