"""Plans and results in a notebook."""

import pandas as pd

from lazy_dagster import Approval, Plan


def rates() -> pd.DataFrame:
    return pd.DataFrame({"rate": range(1200)})


PLAN = Plan("fx", rates, Approval("ok", reason="<img src=x>"))


def test_a_plan_is_a_diagram():
    assert PLAN._repr_markdown_().startswith("```mermaid\nflowchart TD")


def test_a_result_is_a_table_in_which_text_stays_text(registry):
    html = PLAN.run("<script>", registry=registry)._repr_html_()
    assert "DataFrame, 1,200 rows</td>" in html
    assert "<li>ok (approval): &lt;img src=x&gt;</li>" in html
    assert "<script>" not in html
    assert "<img" not in html
