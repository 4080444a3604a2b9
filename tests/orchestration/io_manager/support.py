from contextlib import contextmanager

import dagster as dg
import pytest

DAILY = dg.DailyPartitionsDefinition("2015-01-01", end_date="2016-01-03")
DAYS = DAILY.get_partition_keys()
RANGED = {"partitions_def": DAILY, "backfill_policy": dg.BackfillPolicy.single_run()}


def events(result, name):
    found = [e.materialization for e in result.get_asset_materialization_events()]
    return [event for event in found if event.asset_key.to_user_string() == name]


def versions(result, name):
    found = events(result, name)
    assert len({event.partition for event in found}) == len(found)
    return {event.partition: event.tags["dagster/data_version"] for event in found}


@contextmanager
def fails(*phrases):
    with pytest.raises(Exception) as caught:
        yield
    message = f"{caught.value} {caught.value.__cause__}"
    assert all(phrase in message for phrase in phrases), message
