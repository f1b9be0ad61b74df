"""The whole API, through two handles with a cache each, against plain dicts and lists."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise
from typing import Any

import pytest
from hypothesis import note, settings, stateful
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

import statekeep
from statekeep import ANY, ConflictError, LimitError, NotFoundError, ThreadInfo
from statekeep._runtime import clock as _clock
from support.catalog import assert_catalog_is_true
from support.formats import as_format_1
from support.scale import scaled

NAMES = ["a", "A/é", "a" * 150]
TRACKS = ["", "sub"]
IDS = ["1", "2", "3", "4"]
OWNERS = ["u1", "u10"]
PATHS = [(), ("x",), ("x", "y")]


@dataclass(frozen=True)
class Saved:
    id: str
    parent_id: str | None
    state: Any
    metadata: dict
    needs_parent: bool
    created_at: datetime


@dataclass
class State:
    """A thread's checkpoints by track, oldest first, and attachments by track and id."""

    tracks: dict = field(default_factory=lambda: {track: {} for track in TRACKS})
    attached: dict = field(default_factory=dict)

    def __bool__(self):
        return any(self.tracks.values()) or bool(self.attached)

    def latest(self, track):
        return next(reversed(self.tracks[track]), None)

    def ancestry(self, track, name, *, only_needed=False):
        found = {}
        while (saved := self.tracks[track].get(name)) and name not in found:
            found[name] = saved
            name = saved.parent_id if saved.needs_parent or not only_needed else None
        return found

    def remove(self, track, names):
        for name in names:
            self.tracks[track].pop(name, None)
            self.attached.pop((track, name), None)


@dataclass
class Tenant:
    #: Each is a value and when it expires.
    keys: dict = field(default_factory=dict)
    records: dict = field(default_factory=dict)
    owners: dict = field(default_factory=dict)
    #: When each thread last got a checkpoint or a new message.
    written: dict = field(default_factory=dict)
    states: dict = field(default_factory=lambda: defaultdict(State))
    #: By thread and id, each a message and its metadata.
    messages: dict = field(default_factory=lambda: defaultdict(dict))

    def threads(self):
        parts = (self.states, self.messages, self.records)
        return sorted({name for part in parts for name, content in part.items() if content})

    def remove(self, name):
        for part in (self.states, self.messages, self.records, self.owners):
            part.pop(name, None)


class Clock:
    def __init__(self):
        self.microseconds = _clock.now()

    def __call__(self):
        return self.microseconds

    def moment(self, seconds=0):
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(0, seconds, self.microseconds)


class Awaiting:
    """Sends each call to its async twin."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        async def call(*arguments, **options):
            return await getattr(self._target, f"a{name}")(*arguments, **options)

        return lambda *arguments, **options: asyncio.run(call(*arguments, **options))


def expecting(error, *, when):
    return pytest.raises(error) if when else nullcontext()


RULES = []


def rule(weight=1):
    def register(method):
        RULES.extend([method] * weight)
        return method

    return register


class Driver:
    """Each rule acts on one handle, and on the model, and compares their answers.

    Arguments are few and drawn with weights, so that rules keep meeting the same data.
    """

    def __init__(self, handles, clock):
        self.handles, self.clock = handles, clock
        self.tenants = defaultdict(Tenant)
        self.versions = defaultdict(list)
        self.document = []
        self.serial = count()

    def run(self, method, choose):
        self.choose = choose
        self.path = self.pick(PATHS, 14, 1, 1)
        self.keep = self.open(choose.choice(self.handles), self.path)
        self.model = self.tenants[self.path]
        self.name, self.track = self.pick(NAMES, 6, 1, 1), self.pick(TRACKS, 4, 1)
        self.way = Awaiting if choose.random() < 0.1 else lambda target: target
        self.store, self.checkpointer = self.way(self.keep.store), self.way(self.keep.checkpointer)
        self.conversation = self.way(self.keep.conversation(self.name))
        self.state, self.messages = self.model.states[self.name], self.model.messages[self.name]
        method(self)

    def open(self, keep, path):
        for name in path:
            keep = keep.namespace(name)
        return keep

    def pick(self, options, *weights):
        return self.choose.choices(list(options), weights or None)[0]

    def value(self):
        large = self.choose.randbytes(self.pick([5, 400, 6000, 110_000], 10, 5, 3, 1))
        return self.pick([next(self.serial), f"Text {next(self.serial)}", {"k": (1.5, large)}])

    def next_state(self):
        """Mostly an edit of the state before, so that it is stored as a delta."""
        at = self.choose.randint(0, len(self.document))
        self.document[at : at + self.pick([0, 1, 9], 8, 3, 1)] = [self.value()]
        return {"document": list(self.document)}

    def condition(self, subject, current):
        """No condition, the right one, or a wrong one. Returns it, and whether it fails."""
        seen = self.versions[self.path, subject, self.name]
        seen.append(current)
        expected = self.pick([ANY, current, None, self.pick(seen)], 3, 3, 1, 1)
        return expected, expected is not ANY and expected != current

    def live(self):
        keys = sorted(self.model.keys.items())
        now = self.clock.moment()
        return {key: value for key, (value, ends) in keys if ends is None or ends > now}

    def key_condition(self):
        entry = self.store.entry(self.name)
        assert (entry and (entry.value, entry.expires_at)) == (
            self.model.keys[self.name] if self.name in self.live() else None
        )
        return self.condition("key", entry and entry.version)

    @rule(2)
    def set(self):
        (expected, fails), value, ttl = self.key_condition(), self.value(), self.pick([None, 5])
        with expecting(ConflictError, when=fails):
            version = self.store.set(self.name, value, ttl=ttl, if_version=expected)
            assert version not in self.versions[self.path, "key", self.name]
            self.model.keys[self.name] = value, ttl and self.clock.moment(ttl)

    @rule()
    def set_many(self):
        items = {name: self.value() for name in self.choose.sample(NAMES, 2)}
        self.store.set_many(items)
        self.model.keys.update({name: (value, None) for name, value in items.items()})

    @rule()
    def delete(self):
        expected, fails = self.key_condition()
        with expecting(ConflictError, when=fails):
            assert self.store.delete(self.name, if_version=expected) == (self.name in self.live())
            self.model.keys.pop(self.name, None)

    @rule()
    def modify(self):
        old, ends = self.model.keys[self.name] if self.name in self.live() else ("none", None)
        assert self.store.modify(self.name, lambda value: [value], "none") == [old]
        self.model.keys[self.name] = [old], ends

    @rule()
    def read_keys(self):
        live, prefix = self.live(), self.pick(["", "a", "aa"])
        matching = [(key, value) for key, value in live.items() if key.startswith(prefix)]
        assert list(self.store.items(prefix)) == matching
        assert list(self.store.keys()) == list(live)
        assert self.store.get_many(NAMES) == live
        assert self.store.get(self.name, "none") == live.get(self.name, "none")
        assert self.store.has(self.name) == (self.name in live)

    @rule(2)
    def wait(self):
        self.clock.microseconds += 3_000_000

    def save_one(self, **options):
        state, track = self.next_state(), self.state.tracks[self.track]
        replaced = track.get(options.get("checkpoint_id"))
        parent = replaced.parent_id if replaced else self.state.latest(self.track)
        made = self.checkpointer.save_state(self.name, state, track=self.track, **options)
        if "checkpoint_id" in options:
            assert made.id == options["checkpoint_id"]
        else:
            assert made.id not in track
        track[made.id] = Saved(
            made.id,
            options.get("parent_id", parent),
            state,
            options.get("metadata", {}),
            options.get("needs_parent", False),
            self.clock.moment(),
        )
        assert made.parent_id == track[made.id].parent_id
        self.model.written[self.name] = self.clock.moment()
        if items := options.get("attachments"):
            self.state.attached.setdefault((self.track, made.id), {}).update(items)

    def checkpoint_id(self):
        return self.pick([*IDS, *list(self.state.tracks[self.track])[-6:]])

    @rule(8)
    def save(self):
        expected, fails = self.condition(self.track, self.state.latest(self.track))
        options = {
            "checkpoint_id": self.checkpoint_id(),
            "parent_id": self.pick([None, self.checkpoint_id()], 1, 4),
            "metadata": {"step": next(self.serial)},
            "needs_parent": True,
            "attachments": {self.pick("pq"): self.value()},
        }
        chosen = {name: value for name, value in options.items() if self.choose.random() < 0.3}
        with expecting(ConflictError, when=fails):
            self.save_one(if_latest=expected, **chosen)

    @rule()
    def save_many(self):
        """Enough to pass an anchor of the delta chain, and what a stale cache can catch up on."""
        for _ in range(self.pick([5, 70], 5, 1)):
            self.save_one()

    @rule(2)
    def attach(self):
        name, keep = self.checkpoint_id(), self.pick(["", "p"])
        items = {"p": self.value(), "q": self.next_state()}
        self.checkpointer.attach(self.name, name, items, track=self.track, if_absent=list(keep))
        attached = self.state.attached.setdefault((self.track, name), {})
        attached.update({k: v for k, v in items.items() if not (k == keep and k in attached)})

    @rule(4)
    def load(self):
        name = self.pick([None, self.checkpoint_id()])
        saved = self.state.tracks[self.track].get(name or self.state.latest(self.track))
        where = {"checkpoint_id": name, "track": self.track}
        assert self.checkpointer.load_state(self.name, **where) == (saved and saved.state)
        assert self.as_saved(self.checkpointer.load_checkpoint(self.name, **where)) == (
            saved and (saved, self.state.attached.get((self.track, saved.id), {}))
        )

    def as_saved(self, loaded):
        if loaded is None:
            return None
        fields = loaded.checkpoint.model_dump(exclude={"track", "size"})
        return Saved(state=loaded.state, **fields), loaded.attachments

    @rule(2)
    def history(self):
        newest_first = list(self.state.tracks[self.track])[::-1]
        before, limit = self.pick([None, self.checkpoint_id()]), self.pick([None, 0, 2])
        with expecting(NotFoundError, when=before and before not in newest_first):
            found = self.checkpointer.history(
                self.name, track=self.track, before=before, limit=limit
            )
            start = newest_first.index(before) + 1 if before else 0
            assert [checkpoint.id for checkpoint in found] == newest_first[start:][:limit]
        assert self.checkpointer.tracks(self.name) == [t for t in TRACKS if self.state.tracks[t]]

    @rule(2)
    def prune(self):
        keep_last, age = self.pick([(1, None), (3, None), (None, 4), (2, 4)])
        dry_run, doomed = self.pick([False, True], 4, 1), {}
        for track, saves in self.state.tracks.items():
            kept = list(saves)[-(keep_last or 1) :]
            kept += [s.id for s in saves.values() if age and s.created_at > self.clock.moment(-age)]
            needed = [self.state.ancestry(track, name, only_needed=True) for name in kept]
            doomed[track] = set(saves).difference(*needed)
        removed = self.checkpointer.prune(
            self.name, keep_last=keep_last, older_than=age, dry_run=dry_run
        )
        assert removed == sum(map(len, doomed.values()))
        for track, names in doomed.items():
            self.state.remove(track, () if dry_run else names)

    @rule()
    def delete_checkpoints(self):
        names, saves = {self.checkpoint_id(), self.checkpoint_id()}, self.state.tracks[self.track]
        needed = {s.parent_id for s in saves.values() if s.needs_parent and s.id not in names}
        with expecting(ConflictError, when=needed & names):
            removed = self.checkpointer.delete_checkpoints(self.name, names, track=self.track)
            assert removed == len(names & set(saves))
            self.state.remove(self.track, names)

    @rule(2)
    def fork(self):
        target, name = self.pick(NAMES), self.pick([None, self.checkpoint_id()])
        line = self.state.ancestry(self.track, name or self.state.latest(self.track))
        error = ConflictError if line else NotFoundError
        with expecting(error, when=not line or self.model.states[target]):
            tip = self.checkpointer.fork(self.name, target, checkpoint_id=name, track=self.track)
            assert tip.id == next(iter(line))
            self.copy_to(target, lambda track, name: track == self.track and name in line)
            self.model.states[target].tracks[self.track] = dict(reversed(line.items()))

    @rule()
    def copy_state(self):
        target = self.pick(NAMES)
        has_checkpoints = any(self.state.tracks.values())
        error = ConflictError if has_checkpoints else NotFoundError
        with expecting(error, when=not has_checkpoints or self.model.states[target]):
            self.checkpointer.copy_state(self.name, target)
            self.copy_to(target, lambda *_: True)

    def copy_to(self, target, wanted):
        self.model.states[target] = State(
            {
                track: {name: replace(s) for name, s in saves.items() if wanted(track, name)}
                for track, saves in self.state.tracks.items()
            },
            {key: dict(items) for key, items in self.state.attached.items() if wanted(*key)},
        )

    @rule()
    def remove_part_of_a_thread(self):
        self.name = self.pick(NAMES)
        part = self.pick(["state", "messages", "all"])
        if part == "all":
            self.checkpointer.delete_thread(self.name)
            self.model.remove(self.name)
        elif part == "state":
            self.checkpointer.clear_state(self.name)
        else:
            self.way(self.keep.conversation(self.name)).clear()
        if part != "messages":
            self.model.states.pop(self.name, None)
        if part != "state":
            self.model.messages.pop(self.name, None)

    @rule()
    def put_thread(self):
        old = self.checkpointer.get_thread(self.name)
        assert (old and old.name) == self.model.records.get(self.name)
        expected, fails = self.condition("record", old and old.version)
        info = ThreadInfo(thread_id=self.name, name=self.pick(["Red", "Blue"]))
        with expecting(ConflictError, when=fails):
            self.checkpointer.put_thread(info, if_version=expected)
            self.model.records[self.name] = info.name

    @rule()
    def list_threads(self):
        prefix, after, limit = self.pick(["", "a"]), self.pick([None, *NAMES]), self.pick([None, 1])
        wanted = [n for n in self.model.threads() if n.startswith(prefix) and n > (after or "")]
        found = self.checkpointer.list_threads(prefix=prefix, after=after, limit=limit)
        assert found == wanted[:limit]
        red = [name for name, title in sorted(self.model.records.items()) if title == "Red"]
        assert [info.thread_id for info in self.checkpointer.find_threads(search="rED")] == red

    @rule(2)
    def update_thread(self):
        changes = {"name": self.pick(["Red", "Blue"])}
        if self.pick([True, False]):
            changes["owner"] = self.model.owners[self.name] = self.pick([*OWNERS, None])
        info = self.checkpointer.update_thread(self.name, **changes)
        assert (info.name, info.owner) == (changes["name"], self.model.owners.get(self.name))
        self.model.records[self.name] = info.name

    @rule(3)
    def recent_threads(self):
        owner, limit, model = self.pick([ANY, *OWNERS], 3, 1, 1), self.pick([1, 2, 50]), self.model
        pages = [self.checkpointer.recent_threads(owner, limit=limit)]
        while cursor := pages[-1].cursor:
            pages.append(self.checkpointer.recent_threads(owner, limit=limit, cursor=cursor))
        found = [thread for page in pages for thread in page.threads]
        assert sorted((each.thread_id, each.name, each.owner) for each in found) == [
            (name, model.records.get(name), model.owners.get(name))
            for name in model.threads()
            if owner in (ANY, model.owners.get(name))
        ]
        assert all(newer.active_at >= older.active_at for newer, older in pairwise(found))
        for each in found:
            assert model.written.get(each.thread_id, each.created_at) <= each.active_at
            assert each.active_at <= self.clock.moment()

    @rule()
    def expire_threads(self):
        """`recent_threads` has its times checked, so they say which threads are idle."""
        seconds, dry_run = self.pick([1, 4]), self.pick([False, True])
        idle = [
            (tenant, each.thread_id)
            for path, tenant in self.tenants.items()
            if path[: len(self.path)] == self.path
            for each in self.open(self.handles[0], path).checkpointer.recent_threads().threads
            if each.active_at <= self.clock.moment(-seconds)
        ]
        assert self.way(self.keep).expire_threads(seconds, dry_run=dry_run).threads == len(idle)
        for tenant, name in () if dry_run else idle:
            tenant.remove(name)

    def message_id(self):
        return self.pick([*IDS, *list(self.messages)[-4:]])

    @rule(8)
    def add_messages(self):
        size = self.pick([1, 3, 80], 12, 6, 1)
        given = list(dict.fromkeys(self.message_id() for _ in range(self.pick([0, size]))))
        given += [None] * (size - len(given))
        values, metadata = [self.value() for _ in given], self.pick([{}, {"by": "model"}])
        limit, roll = self.pick([(None, False), (4, False), (4, True), (1, True)], 12, 2, 3, 1)
        conversation = self.way(
            self.keep.conversation(self.name, message_limit=limit, override_old_messages=roll)
        )
        expected, stale = ANY, False
        if self.pick([False, True]):
            expected, stale = self.condition("messages", conversation.version())
        new = sum(name not in self.messages for name in given)
        over = limit and new and len(self.messages) + new > limit
        with expecting(ConflictError if stale else LimitError, when=stale or (over and not roll)):
            ids = conversation.add_messages(
                values, ids=given, metadata=metadata, if_version=expected
            )
            assert [name or made for name, made in zip(given, ids, strict=True)] == ids
            assert len(set(ids) - set(self.messages)) == new
            if new:
                self.model.written[self.name] = self.clock.moment()
            self.messages.update({i: (v, metadata) for i, v in zip(ids, values, strict=True)})
            for name in list(self.messages)[:-limit] if over else ():
                del self.messages[name]

    @rule(2)
    def delete_message(self):
        name = self.message_id()
        assert self.conversation.delete_message(name) == (name in self.messages)
        self.messages.pop(name, None)

    @rule(2)
    def pop(self):
        assert self.conversation.pop() == (self.messages.popitem()[1][0] if self.messages else None)

    @rule(4)
    def read_messages(self):
        last, offset, limit = self.pick([None, 0, 2, 50]), self.pick([0, 1]), self.pick([None, 2])
        search, name = self.pick([None, "tEXT"], 3, 1), self.message_id()
        every = [message for message, _ in self.messages.values()]
        wanted = [message for message in every if not search or isinstance(message, str)]
        wanted = wanted if last is None else wanted[max(0, len(wanted) - last) :]
        found = self.conversation.list_messages(
            last=last, search=search, offset=offset, limit=limit
        )
        assert found == wanted[offset:][:limit]
        assert self.conversation.window(3) == every[-3:]
        assert self.conversation.get_message(name) == self.messages.get(name, [None])[0]
        assert self.conversation.count() == len(every)
        assert (self.conversation.version() is None) == (not every)

    @rule()
    def copy_messages(self):
        target = self.pick(NAMES)
        self.way(self.keep.conversation(target)).update_from_state(self.conversation.serialize())
        self.model.messages[target] = dict(self.messages)

    @rule()
    def upkeep(self):
        upkeep = self.way(self.keep)
        below = {p: t for p, t in self.tenants.items() if p[: len(self.path)] == self.path}
        usage = upkeep.usage()
        assert (usage.keys, list(usage.threads)) == (len(self.live()), self.model.threads())
        expired = [
            (tenant, key)
            for tenant in below.values()
            for key, (_, ends) in tenant.keys.items()
            if ends and ends <= self.clock.moment()
        ]
        assert upkeep.sweep() == len(expired)
        for tenant, key in expired:
            del tenant.keys[key]
        assert upkeep.verify() == []

    @rule()
    def erase(self):
        path = self.pick(PATHS[1:])
        self.way(self.open(self.choose.choice(self.handles), path)).erase()
        for other in PATHS[len(path) :]:
            self.tenants.pop(other, None)
        assert self.open(self.handles[0], path[:-1]).namespaces() == []

    def compare_everything(self, root):
        for path, model in self.tenants.items():
            self.model, keep = model, self.open(root, path)
            assert dict(keep.store.items()) == self.live()
            assert keep.checkpointer.list_threads() == self.model.threads()
            assert_catalog_is_true(keep, OWNERS)
            for name in self.model.threads():
                entries = keep.conversation(name).entries()
                found = [(entry.id, (entry.message, entry.metadata)) for entry in entries]
                assert found == list(self.model.messages[name].items())
                self.compare_state(keep.checkpointer, name, self.model.states[name])

    def compare_state(self, checkpointer, name, state):
        for track, saves in state.tracks.items():
            assert [each.id for each in checkpointer.history(name, track=track)] == [*saves][::-1]
            for saved in list(saves.values())[:: 1 + len(saves) // 8]:
                loaded = checkpointer.load_checkpoint(name, track=track, checkpoint_id=saved.id)
                assert self.as_saved(loaded) == (saved, state.attached.get((track, saved.id), {}))


@pytest.mark.timeout(scaled(300, 1800))
def test_two_handles_agree_with_the_model(uri, monkeypatch):
    clock, runs, steps = Clock(), count(), Counter()
    monkeypatch.setattr(_clock, "now", clock)
    # The second cache is small, so that it keeps letting go of what it holds.
    with statekeep.open(uri) as first, statekeep.open(uri, cache_bytes=300_000) as second:

        class Machine(RuleBasedStateMachine):
            def __init__(self):
                super().__init__()
                name = f"run {next(runs)}"
                self.driver = Driver([first.namespace(name), second.namespace(name)], clock)

            @stateful.rule(seed=st.integers(0, 2**32))
            def step(self, seed):
                choose = random.Random(seed + next(self.driver.serial))
                method = choose.choice(RULES)
                note(method.__name__)
                steps[method.__name__] += 1
                self.driver.run(method, choose)

            def teardown(self):
                root = self.driver.handles[0]
                self.driver.compare_everything(root)
                with statekeep.open("memory://") as copy:
                    copy.restore(root.dump())
                    self.driver.compare_everything(copy)
                root.erase()

        is_slow = "s3:" in uri
        examples = scaled(2, 5) if is_slow else scaled(5, 20)
        run_state_machine_as_test(
            Machine, settings=settings(max_examples=examples, stateful_step_count=100)
        )
    assert is_slow or set(steps) == {method.__name__ for method in RULES}
    print(f"{steps.total()} steps")


@pytest.mark.parametrize("seed", range(scaled(3, 20)))
def test_the_model_holds_across_an_upgrade(memory_uri, monkeypatch, seed):
    clock, choose = Clock(), random.Random(seed)
    monkeypatch.setattr(_clock, "now", clock)
    with statekeep.open(memory_uri) as keep:
        driver = Driver([keep, keep], clock)
        for _ in range(60):
            driver.run(choose.choice(RULES), choose)
    with statekeep.open(as_format_1(memory_uri)) as first, statekeep.open(memory_uri) as second:
        driver.handles = [first, second]
        # Format 1 does not record the time of every write, such as an edit or a copy.
        for tenant in driver.tenants.values():
            tenant.written.clear()
        for _ in range(60):
            driver.run(choose.choice(RULES), choose)
        driver.compare_everything(first)
