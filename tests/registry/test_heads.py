import pytest

from lazy_dagster.registry import (
    CommitUnknown,
    HeadConflict,
    MissingHead,
    Provenance,
    RegistryError,
)
from tests.registry.support import table

AWKWARD = ["BRK.B", "BRK.A", "EUR/USD", "../x", "/etc/x", "O'Neil", "é", "e\u0301", "a", "A"]
AWKWARD += ["k" * 300, 'say "hi"', "%", "_", "?", "{}", "a\nb", "\\", "NULL", " a", "007", "7"]


def commit(registry, value, name="n", **provenance):
    staged = registry.stage(value)
    with registry.catalog.write() as tx:
        return registry.commit(tx, staged, name, None, Provenance(**provenance))


def test_each_new_value_is_a_revision_and_the_same_value_is_not(registry):
    assert [registry.publish("n", value).revision for value in "aabba"] == [1, 1, 2, 2, 3]
    assert [registry.get(entry.ref) for entry in registry.history("n")] == list("aba")
    assert (registry.load("n"), registry.load("n", revision=2)) == ("a", "b")


def test_publish_returns_the_head_that_is_read_back(registry):
    made = Provenance("fx", "rates", "d", 2, "run", "code", {"a": "hash"}, 1.5)
    head = registry.publish("fx/rates", 1, partition="d", provenance=made)
    assert head == registry.head("fx/rates", "d") == registry.heads("fx/rates")["d"]
    assert head.provenance == made
    assert registry.head("fx/rates") is None


def test_publishing_a_ref_points_at_its_value(registry):
    ref = registry.put(table(1))
    assert registry.publish("n", ref).ref == ref


def test_a_stale_writer_loses_even_if_the_value_has_come_back(registry):
    seen = registry.publish("n", "A", expected=0)
    registry.publish("n", "B")
    registry.publish("n", "A")
    for expected in (0, seen.revision):
        with pytest.raises(HeadConflict, match=f"expected revision {expected} but found 3"):
            registry.publish("n", "stale", expected=expected)
    assert registry.load("n") == "A"


def test_two_writers_of_one_value_do_not_both_win(registry):
    registry.publish("counter", 0)
    registry.publish("counter", 1, expected=1)
    with pytest.raises(HeadConflict):
        registry.publish("counter", 1, expected=1)


def test_a_commit_whose_reply_is_lost_is_retried_into_one_revision(registry, hook):
    def lose_reply(point):
        if point == "catalog.after_commit":
            hook(None)
            registry.publish("n", "someone else's")
            raise CommitUnknown

    hook(lose_reply)
    assert registry.publish("n", "mine", expected=0).revision == 1
    assert [registry.get(entry.ref) for entry in registry.history("n")] == [
        "mine",
        "someone else's",
    ]


def test_a_callers_retry_with_its_token_makes_one_revision(registry):
    first = registry.publish("n", "mine", expected=0, token="job-7")
    registry.publish("n", "newer")
    assert registry.publish("n", "mine", expected=0, token="job-7") == first
    assert registry.load("n") == "newer"


def test_the_same_value_takes_the_new_provenance(registry):
    commit(registry, 1, key="monday")
    commit(registry, 1, key="tuesday")
    head = registry.head("n")
    assert (head.revision, head.provenance.key) == (1, "tuesday")


def test_an_older_key_never_replaces_a_newer_keys_head(registry):
    newer = commit(registry, "new", plan="p", order=2)
    assert commit(registry, "old", order=1) == newer
    assert registry.publish("n", "by hand").provenance.plan is None
    commit(registry, "old", order=1)
    assert registry.load("n") == "by hand"
    assert registry.rollback("n").provenance.plan is None
    commit(registry, "old", order=1)
    assert registry.load("n") == "new"


def test_only_its_own_key_retracts_a_head_and_numbers_go_on(registry):
    commit(registry, "value", key="mine", order=2)
    with registry.catalog.write() as tx:
        assert not registry.retract(tx, "n", None, "another")
        assert registry.retract(tx, "n", None, "mine")
    assert (registry.head("n"), registry.names()) == (None, [])
    assert commit(registry, "older", order=1) is None
    assert registry.publish("n", "value", expected=0).revision == 3
    assert [entry.ref is None for entry in registry.history("n")] == [False, True, False]


def test_a_failed_transaction_leaves_nothing(registry):
    staged = registry.stage(1)
    with pytest.raises(KeyboardInterrupt), registry.catalog.write() as tx:
        registry.commit(tx, staged, "n")
        raise KeyboardInterrupt
    assert registry.history("n") == []
    assert registry.publish("n", 2).revision == 1


def test_publishing_inside_a_transaction_is_an_error_and_not_a_deadlock(registry):
    with registry.catalog.write(), pytest.raises(RegistryError, match="already in a write"):
        registry.publish("n", 1)


def test_awkward_partition_keys_are_distinct_and_queryable(registry):
    for number, key in enumerate(AWKWARD):
        registry.publish("prices", table(number), partition=key)
    numbered = [(key, number) for number, key in enumerate(AWKWARD)]
    assert [(key, registry.load("prices", key)["x"][0].as_py()) for key in AWKWARD] == numbered
    assert registry.sql("from prices order by x").fetchall() == numbered
    connection = registry.connect(catalog=False)
    for key, number in numbered:
        found = connection.execute("select x from prices where partition = ?", [key]).fetchall()
        assert found == [(number,)]


def test_awkward_names_are_distinct_and_queryable(registry):
    for number, name in enumerate(AWKWARD):
        registry.publish(name, number)
    assert registry.names() == sorted(AWKWARD)
    assert [registry.load(name) for name in AWKWARD] == list(range(len(AWKWARD)))
    assert registry.names("%") == ["%"]
    assert registry.names("BRK.") == ["BRK.A", "BRK.B"]
    connection = registry.connect(catalog=False)
    views = connection.sql("select schema_name, view_name from duckdb_views where not internal")
    quoted = [".".join('"' + p.replace('"', '""') + '"' for p in path) for path in views.fetchall()]
    values = [connection.sql(f"from {view}").fetchall()[0][0] for view in quoted]
    assert sorted(values) == list(range(len(AWKWARD)))


@pytest.mark.parametrize(
    ("name", "partition"),
    [("", None), ("a\0", None), ("n" * 513, None), ("n", "k" * 2001), ("n", 7), (None, None)],
    ids=["empty", "nul", "long name", "long key", "number", "none"],
)
def test_an_address_that_cannot_be_stored_is_refused(registry, name, partition):
    with pytest.raises((ValueError, TypeError), match=r"name|partition key"):
        registry.publish(name, 1, partition=partition)
    assert registry.names() == []


def test_a_missing_head_says_what_there_is(registry):
    registry.publish("daily", 1, partition="2015-01-02")
    registry.publish("single", 1)
    for name, partition, advice in [
        ("daily", None, "run from '2015-01-02'"),
        ("single", "x", "leave out partition="),
        ("other", None, "Nothing is published"),
    ]:
        with pytest.raises(MissingHead, match=advice):
            registry.load(name, partition)


def test_ls_counts_the_heads_of_each_name(registry):
    for name, partition in [("a/x", "1"), ("a/x", "2"), ("a/y", None), ("b", None)]:
        last = registry.publish(name, 0, partition=partition)
    assert [line[:3] for line in registry.ls("a/")] == [("a/x", 2, "2"), ("a/y", 1, None)]
    assert registry.ls()[-1].updated_at == last.created_at
