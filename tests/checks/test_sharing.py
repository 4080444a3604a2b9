import gc
import weakref

import pandas as pd

from lazy_dagster import Context, Plan, Step, checks
from lazy_dagster.checks.table import Table


def test_the_checks_of_a_value_open_it_once_and_let_it_go(registry, monkeypatch, caplog):
    caplog.set_level("ERROR", "lazy_dagster")  # A captured traceback would hold the table.
    opened, open_table = [], Table.__init__

    def noting(table, *arguments):
        opened.append(weakref.ref(table))
        open_table(table, *arguments)

    def rates(ctx: Context) -> pd.DataFrame:
        return pd.DataFrame({"rate": [float(ctx.key)]})

    monkeypatch.setattr(Table, "__init__", noting)
    ready = [
        checks.not_null("absent", blocking=False),
        checks.in_range("rate", min=0, blocking=False),
        checks.row_count(),
    ]
    results = Plan("fx", Step(rates, checks=ready)).run_many(["1", "-1"], registry=registry)
    verdicts = [[check.passed for check in result.nodes["rates"].checks] for result in results]
    assert verdicts == [[False, True, True], [False, False, True]]
    assert len(opened) == 2
    gc.collect()
    assert opened[0]() is opened[1]() is None
