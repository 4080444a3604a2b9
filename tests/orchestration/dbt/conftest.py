import pandas as pd
import pytest

FILES = {
    "dbt_project.yml": "{name: shop, profile: shop, models: {+meta: {publish: true}}}",
    "models/schema.yml": """
sources:
  - name: till
    config: {meta: {registry: true}}
    tables:
      - name: sales
        columns: [{name: amount, data_tests: [{not_null: {name: rung_up}}]}]
      - {name: refunds, config: {meta: {artifact: "office/refunds"}}}
models:
  - name: sales
    config: {meta: {publish: false}}
    columns: [{name: amount, data_tests: [not_null]}]
  - name: totals
    columns:
      - name: total
        data_tests:
          - unique
          - accepted_values: {name: usual, arguments: {values: [3, 7]}, config: {severity: warn}}
unit_tests:
  - name: sums_by_day
    model: totals
    given:
      - {input: "ref('sales')", rows: [{partition: a, amount: 1}, {partition: a, amount: 2}]}
    expect: {rows: [{day: a, total: 3}]}
""",
    "models/sales.sql": "from {{ source('till', 'sales') }}",
    "models/totals.sql": (
        'select "partition" as day, sum(amount) as total from {{ ref("sales") }} '
        "group by all order by all"
    ),
    "models/over.sql": (
        "{{ config(materialized='ephemeral') }} from {{ ref('totals') }} where total > 1000"
    ),
    "models/large.sql": "select * from {{ ref('over') }}",
    "models/refunded.sql": "from {{ source('till', 'refunds') }}",
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A user's project, with no profile and no manifest, in a folder with an awkward name."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("DBT_PROFILES_DIR", raising=False)
    folder = tmp_path / "o'neil shop"
    (folder / "models").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def sell(registry):
    """Publishes a day's sales. Monday's and Tuesday's are there already, with a refund."""

    def sell(day, *amounts):
        registry.publish(
            "till/sales", pd.DataFrame({"amount": amounts}, dtype=float), partition=day
        )

    sell("mon", 1, 2)
    sell("tue", 3, 4)
    registry.publish("office/refunds", pd.DataFrame({"amount": [5]}))
    return sell
