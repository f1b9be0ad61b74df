"""Random work on a conversation's branches agrees with a dict, and racing workers lose nothing."""

import json
import random
from itertools import count

import pytest

import statekeep
from statekeep import ConflictError, NotFoundError
from statekeep.backend import ANY
from support.children import in_children
from support.scale import scaled


class Model:
    def __init__(self):
        #: By id, oldest first: the message and its parent.
        self.said, self.parents = {}, {}
        self.last = None
        self.dropped = {}
        #: By the id of a message, the ids and values of those that are kept before it.
        self.kept = {}

    def forget(self, name):
        self.dropped.pop(name, None)
        return any(run.pop(name, None) is not None for run in self.kept.values())

    def path(self, name):
        return [] if name is None else [*self.path(self.parents[name]), name]

    def add(self, name, value):
        self.forget(name)
        self.said[name], self.parents[name], self.last = value, self.last, name

    def delete(self, name):
        was_there = self.forget(name) or name in self.said
        if name in self.said:
            run = self.kept.pop(name, {})
            if heir := next((n for n in self.said if self.parents[n] == name), None):
                self.kept[heir] = run | self.kept.get(heir, {})
            del self.said[name]
            parent = self.parents.pop(name)
            self.parents = {n: parent if p == name else p for n, p in self.parents.items()}
            self.last = parent if self.last == name else self.last
        return was_there

    def trim(self, limit):
        for oldest in self.path(self.last)[:-limit]:
            gone = self.kept.pop(oldest, {}) | {oldest: self.said[oldest]}
            for name in [*(n for n in self.said if oldest not in self.path(n)), oldest]:
                self.delete(name)
            self.dropped |= gone


class Driver:
    def __init__(self, uri, seed):
        self.uri, self.choose = uri, random.Random(seed)
        self.keeps = [statekeep.open(uri) for _ in range(2)]
        self.model, self.serial = Model(), count()
        self.rules = [self.add] * 8 + [self.branch] * 6 + [self.switch, self.edit] * 3
        self.rules += [self.delete, self.delete, self.pop, self.rewind, self.rare, self.summarize]

    def step(self):
        self.keep = self.some_keep()
        self.chat = self.keep.conversation("t")
        self.choose.choice(self.rules)()
        self.compare(self.some_keep().conversation("t"))

    def some_keep(self):
        if self.choose.random() < 0.3:
            self.keeps.pop(0).close()
            self.keeps.append(statekeep.open(self.uri))
        return self.choose.choice(self.keeps)

    def some_id(self):
        """Often one that is stored, and otherwise one that may have been."""
        stored = [*self.model.said][-self.choose.choice([3, 100]) :]
        is_stored = stored and self.choose.random() < 0.8
        return self.choose.choice(stored) if is_stored else f"m{self.choose.randrange(12)}"

    def add(self, parent=ANY):
        model, limit = self.model, self.choose.choice([None] * 15 + [3, 8])
        free = [name for n in range(12) if (name := f"m{n}") not in model.said]
        values = [next(self.serial) for _ in range(self.choose.choice([1, 1, 2, 3]))]
        ids = [free.pop() if free and value % 2 else f"v{value}" for value in values]
        chat = self.keep.conversation("t", message_limit=limit, override_old_messages=True)
        chat.add_messages(values, ids=ids, parent=parent)
        model.last = model.last if parent is ANY else parent
        for name, value in zip(ids, values, strict=True):
            model.add(name, value)
        if limit:
            model.trim(limit)

    def branch(self):
        parent = self.some_id() if self.choose.random() < 0.9 else None
        if parent is None or parent in self.model.said:
            self.add(parent)
        else:
            with pytest.raises(NotFoundError):
                self.chat.add_messages(["lost"], parent=parent)

    def rewind(self):
        parent = name if (name := self.some_id()) in self.model.said else None
        self.chat.add_messages([], parent=parent)
        self.model.last = parent

    def switch(self):
        model, name = self.model, self.some_id()
        if name in model.said:
            self.chat.switch_to(name)
            model.last = [n for n in model.said if name in model.path(n)][-1]
        else:
            with pytest.raises(NotFoundError):
                self.chat.switch_to(name)

    def edit(self):
        model, name, value = self.model, self.some_id(), next(self.serial)
        if name in model.said:
            parent = self.choose.choice([ANY, model.parents[name]])
            self.chat.add_messages([value], ids=[name], parent=parent)
            model.said[name] = value
            with pytest.raises(ConflictError):
                self.chat.add_messages(["lost"], ids=[name], parent=name)

    def delete(self):
        name = self.some_id()
        assert self.chat.delete_message(name) == self.model.delete(name)

    def pop(self):
        assert self.chat.pop() == self.model.said.get(self.model.last)
        self.model.delete(self.model.last)

    def rare(self):
        self.choose.choice([self.keep.sweep, self.copy, self.serialize])()

    def copy(self):
        with statekeep.open("memory://") as other:
            other.restore(self.keep.dump())
            self.compare(other.conversation("t"))
            assert self.keep.verify() == []

    def serialize(self):
        self.chat.update_from_state(json.loads(json.dumps(self.chat.serialize())))

    def summarize(self):
        model, value = self.model, next(self.serial)
        old = [name for name in (self.some_id(), self.some_id()) if name in model.said]
        keep = self.choose.random() < 0.7
        [new] = self.chat.replace_messages(old, [value], keep=keep)
        runs = [model.kept.pop(n, {}) | {n: said} for n, said in model.said.items() if n in old]
        if old:
            order = list(model.said)
            order.insert(order.index(old[0]), new)
            model.said = {name: model.said.get(name, value) for name in order}
            model.parents |= {new: model.parents[old[0]], old[0]: new}
        else:
            model.add(new, value)
        for name in old:
            model.delete(name)
        model.kept[new] = {name: said for run in runs for name, said in run.items() if keep}

    def compare(self, chat):
        model, name = self.model, self.some_id()
        live = model.path(model.last)
        values = [model.said[each] for each in live]
        assert chat.get_message(name) == model.said.get(name)
        assert (chat.list_messages(last=3), len(chat), list(chat)) == (
            *(values[-3:], len(live), values),
        )
        assert (chat.version() is None) == (not model.said)
        if self.choose.random() < 0.5:
            return
        assert [(e.id, e.message, e.parent_id) for e in chat.abandoned()] == [
            (n, value, model.parents[n]) for n, value in model.said.items() if n not in live
        ]
        removed = chat.removed()
        assert {
            e.id: e.message for e in removed if not e.before_id
        }.items() <= model.dropped.items()
        assert [(e.id, e.message, e.before_id) for e in removed if e.before_id] == [
            (*each, before) for before in model.said for each in model.kept.get(before, {}).items()
        ]
        assert chat.siblings_of([*model.said, "unknown"]) == {
            n: [other for other in model.said if model.parents[other] == parent]
            for n, parent in model.parents.items()
        }
        if name in model.said:
            assert [entry.id for entry in chat.entries(through=name)] == model.path(name)
        if name in live:
            assert chat.list_messages(after=name) == values[live.index(name) + 1 :]


def drive(uri, seed, steps):
    driver = Driver(uri, seed)
    for _ in range(steps):
        driver.step()
    for keep in driver.keeps:
        keep.close()


@pytest.mark.parametrize("seed", range(scaled(2, 100)))
def test_warm_and_cold_workers_agree_with_the_model(memory_uri, seed):
    drive(memory_uri, seed, scaled(120, 400))


def test_workers_that_branch_at_once_lose_nothing(shared_uri):
    workers, rounds = 3, scaled(4, 20)
    with statekeep.open(shared_uri) as keep:
        keep.conversation("t").add_messages(["question"], ids=["q"])

    def work(number, start):
        with statekeep.open(shared_uri) as keep:
            chat = keep.conversation("t")
            start()
            for turn in range(rounds):
                ids = [f"{number}/{turn}/{half}" for half in "ab"]
                chat.add_messages(ids, ids=ids, parent="q")
                chat.switch_to(f"{number}/0/a")
                _, first, second = chat
                assert first[:-1] == second[:-1]
                if turn == number:
                    keep.sweep()

    in_children(workers, work)
    with statekeep.open(shared_uri) as keep:
        chat = keep.conversation("t")
        starts = chat.siblings("0/0/a")
        assert sorted(starts) == sorted(f"{n}/{t}/a" for n in range(workers) for t in range(rounds))
        for start in starts:
            assert chat.list_messages(through=f"{start[:-1]}b") == [
                "question",
                start,
                f"{start[:-1]}b",
            ]
        assert keep.verify() == []
