import pandas as pd
import pytest

from lazy_dagster.orchestration.dbt import run_dbt
from lazy_dagster.registry import Registry


@pytest.mark.cluster
def test_a_registry_on_postgres_and_s3_is_read_and_published_to(shop, storage):
    with Registry(storage.new_location()) as registry:
        registry.publish("till/sales", pd.DataFrame({"amount": [1.0, 2.0]}), partition="mon")

        run_dbt(shop, registry)

        totals = registry.load("shop/totals", as_=pd.DataFrame)
    assert totals.to_dict("records") == [{"day": "mon", "total": 3}]
