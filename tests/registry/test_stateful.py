"""Any order of put, publish, rollback, rm, pin, pause and gc agrees with a simple model."""

import itertools

import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from lazy_dagster.registry import HeadConflict, MissingArtifact, MissingHead, Registry
from tests.registry.support import files, insert, table

VALUES = [0, "small", table(1), table(2), {"inside": table(1)}, "long " * 5000]
FILES = [None, None, "one", "two", "one", "long"]
values = st.integers(0, len(VALUES) - 1)
names = st.sampled_from("ab")


class Machine(RuleBasedStateMachine):
    """The model knows a value by its index, or a list that holds a reference to it as (index,)."""

    def __init__(self, location):
        super().__init__()
        self.registry = Registry(location)
        self.refs, self.stored, self.pinned = {}, set(), set()
        self.history = {"a": [], "b": []}
        self.paused = {}
        self.passes = itertools.count(1)

    def teardown(self):
        self.registry.close()

    def revision(self, name):
        history = self.history[name]
        return len(history) if history and history[-1] is not None else 0

    def move(self, name, value):
        if self.history[name][-1:] != [value]:
            self.history[name].append(value)

    @rule(value=values, nested=st.booleans())
    def put(self, value, nested):
        self.refs[value] = self.registry.put(VALUES[value])
        self.stored.add(value)
        if nested:
            self.refs[value,] = self.registry.put([self.refs[value]])
            self.stored.add((value,))
        self.last = (value,) if nested else value

    @rule(name=names, value=values, nested=st.booleans(), expected=st.none() | st.integers(0, 3))
    def publish(self, name, value, nested, expected):
        self.put(value, nested)
        if expected in (None, self.revision(name)):
            self.registry.publish(name, self.refs[self.last], expected=expected)
            self.move(name, self.last)
        else:
            with pytest.raises(HeadConflict):
                self.registry.publish(name, self.refs[self.last], expected=expected)

    @rule(name=names, to=st.integers(1, 4))
    def rollback(self, name, to):
        [value] = self.history[name][to - 1 : to] or [None]
        if value in self.stored:
            self.registry.rollback(name, to=to)
            self.move(name, value)
        else:
            with pytest.raises(MissingHead if value is None else MissingArtifact):
                self.registry.rollback(name, to=to)

    @rule(name=names)
    def rm(self, name):
        if self.revision(name):
            self.registry.rm(name)
            self.move(name, None)

    @rule(value=values, nested=st.booleans())
    def toggle_pin(self, value, nested):
        self.put(value, nested)
        change = self.registry.unpin if self.last in self.pinned else self.registry.pin
        change(self.refs[self.last])
        self.pinned ^= {self.last}

    @rule(key=names, value=values, nested=st.booleans())
    def pause(self, key, value, nested):
        self.put(value, nested)
        at = {"key": key, "pass": next(self.passes)}
        insert(self.registry, "passes", status="paused", **at)
        insert(self.registry, "checkpoints", value=self.refs[self.last].hash, **at)
        self.paused.setdefault(key, set()).add(self.last)

    @rule(key=names)
    def finish_and_start_afresh(self, key):
        with self.registry.catalog.write() as tx:
            tx.execute("UPDATE passes SET status = 'done' WHERE key = ?", (key,))
        insert(self.registry, "passes", status="open", key=key, **{"pass": next(self.passes)})
        self.paused.pop(key, None)

    @rule(keep=st.none() | st.integers(1, 2))
    def gc(self, keep):
        recent = (history[-keep:] if keep else history for history in self.history.values())
        needed = self.pinned.union(*recent, *self.paused.values()) & self.stored
        needed |= {value[0] for value in needed if isinstance(value, tuple)}
        assert self.registry.gc(keep=keep, grace=0).artifacts == len(self.stored - needed)
        self.stored = needed
        kept_files = {FILES[value] for value in needed if isinstance(value, int)} - {None}
        assert len(files(self.registry)) == len(kept_files)
        for value in needed:
            expected = [self.refs[value[0]]] if isinstance(value, tuple) else VALUES[value]
            assert self.registry.get(self.refs[value].hash) == expected

    @invariant()
    def no_head_dangles(self):
        assert self.registry.verify() == []
        for name, history in self.history.items():
            head = self.registry.head(name)
            assert (head.revision if head else 0) == self.revision(name)
            assert head is None or head.ref == self.refs[history[-1]]


def test_no_sequence_of_operations_leaves_a_dangling_head(new_location, key, backend):
    run_state_machine_as_test(
        lambda: Machine(new_location()),
        settings=settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=20 if backend == "folder" else 3,
            stateful_step_count=40,
            suppress_health_check=list(HealthCheck),
        ),
    )
