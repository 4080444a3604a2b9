"""A `Sql` step gives the same value for the same input."""

import numpy as np
import pyarrow as pa
import pytest

from lazy_dagster import Plan, Sql, Step
from lazy_dagster.codecs.tables import parquet
from lazy_dagster.registry.query.repeatable import repeatable
from lazy_dagster.registry.query.session import new_connection

ROWS = "select unnest([3, 1, 2, 1]) as k, unnest([10, 40, 20, 30]) as n, n / 4 as f"


def run(query, rows=ROWS, **params):
    """The rows of a query on `t`, and whether it may use several threads."""
    connection = new_connection(encrypted=False)
    connection.execute(f"SET threads = 4; CREATE TABLE t AS {rows}")
    relation = repeatable(connection, query, params or None)
    assert relation.columns == connection.sql(query, params=params or None).columns
    found = relation.fetchall()
    return found, connection.sql("SELECT current_setting('threads') > 1").fetchall()[0][0]


@pytest.mark.parametrize(
    "query",
    [
        "select k, sum(n) from t group by k",
        "select k, count(*), max(n) from t group by all; -- a remark",
        "select k, sum(n) from t group by rollup (k) having k notnull",
        "select distinct k from t",
        "select k from t union select n from t",
        "select n from t except all select k from t",
        "select n, date '2020-01-01' + interval 1 day, 1.50, 1e3, 'it''s', [k][1:], {'a': k}.a, "
        "k::text ilike '1%', k not between 1 and 2, list_transform([k], lambda x: x + 1), "
        "case k when 1 then true end, k is distinct from 1, extract(year from current_date) "
        "from t group by all",
    ],
)
def test_groups_are_sorted_whatever_the_order_of_the_input(query):
    found, _ = run(query)
    assert found == sorted(found, key=lambda row: row[:2])
    assert run(query, f"from ({ROWS}) order by n desc")[0] == found


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select n from t", [10, 40, 20, 30]),
        ("select n from t where k in (1, 3, 5, 7, 9, 11, 13) limit 2 offset 1", [40, 30]),
        ("select n from t union all select 0", [10, 40, 20, 30, 0]),
        ("select n, row_number() over () from t", [10, 40, 20, 30]),
        ("with a as (select n from t) from (from a)", [10, 40, 20, 30]),
        ("with a as (select max(n) from t group by k order by k desc) from a", [10, 20, 40]),
        ("select n from t group by k, n order by k desc", [10, 20, 30, 40]),
        ("select n, (select max(n) from t) from (from t order by n desc) limit 2", [40, 30]),
        ("with a as (from t order by n desc) select n from a, (select 1) limit 2", [40, 30]),
        ("select distinct on (k) n, k from (from t order by n desc) order by k", [40, 20, 10]),
        ("select n, sum(n) over (order by n desc) from t", [40, 30, 20, 10]),
        ("select n, n / (select sum(n) from t) from t", [10, 40, 20, 30]),
        ("select max(n) from t where k = 1 group by k union all select 0", [40, 0]),
        ("select unnest(list(n order by n desc)) from t group by k > 0", [40, 30, 20, 10]),
        pytest.param(f"select distinct {' + '.join(['n * 0'] * 150)} from t", [0], id="deep"),
        ("select n from t order by -k, f desc", [10, 20, 40, 30]),
        ("select distinct n, k from t order by k limit 1", [30]),
        ("select n from t order by all desc", [40, 30, 20, 10]),
        ("select max(n) from t group by k limit 2", [10, 20]),
    ],
)
def test_an_order_that_the_query_fixes_is_kept(query, expected):
    assert [row[0] for row in run(query)[0]] == expected


@pytest.mark.parametrize(
    ("query", "in_parallel"),
    [
        ("from t where n > $least limit 2", True),
        ("select sum(n), count(*) from t where n > $least", True),
        ("select k, sum(n * 1.5) filter (n > $least) from t group by k order by 2 limit 2", True),
        ("select a.k, b.n from t a join t b using (k) where a.n > $least", False),
        ("select n from t where n > $least order by k", False),
        ("select n from t union all select max(n) + $least from t group by k", False),
        ("with g as (select distinct n from t) select n + $least from g", False),
        ("select k, sum(f + $least)::int from t group by k", False),
        ("select k, wavg(f, $least)::int from t group by k", False),
        ("select list(n + $least) from t", False),
        ("select k, string_agg(n + $least) from t group by k", False),
        ("select distinct on (k) n + $least from t", False),
        ("select lag(n + $least) over (order by k) from t", False),
        ("select max(n) from (select distinct n from t limit $least)", False),
        ("select distinct round(f - $least) from t", False),
    ],
)
def test_a_query_runs_on_one_thread_if_threads_could_change_its_values(query, in_parallel):
    assert run(query, least=3)[1] == in_parallel


def test_a_step_gives_one_value_for_a_table_of_many_row_groups(registry, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 5000)

    def trades() -> pa.Table:
        return pa.table({"desk": np.arange(100_000) % 700, "fee": np.arange(100_000) ** 0.5})

    fees = Sql("select desk::text as desk, sum(fee), list(fee) from trades group by desk")
    plan = Plan("p", Step(trades, pure=True), fees)
    results = [plan.run("2025-01-15", registry=registry, mode="fresh") for _ in range(3)]
    assert len({result.nodes["sql"].ref.hash for result in results}) == 1
    assert results[0].value["desk"].to_pylist() == sorted(map(str, range(700)))


def test_the_next_step_sees_the_types_of_a_query(registry):
    first = "select unnest(['b', 'a'])::enum('b', 'a') as grade, sum(7) as total"
    second = "select max(grade) as best, min(total) // 2 as half from graded"
    plan = Plan("p", Step(Sql(first), "graded"), Sql(second))
    assert plan.run("2025-01-15", registry=registry).value.to_pylist() == [{"best": "a", "half": 3}]
