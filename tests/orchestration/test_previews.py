"""Values as a person reads them in Dagster."""

from decimal import Decimal

import pandas as pd
from pydantic import BaseModel, Field

from lazy_dagster.orchestration.reporting.previews import preview


def shown(registry, value, **options):
    ref = registry.put(value)
    return preview(registry, ref, registry.summary(ref), **options).replace("\\", "")


def test_a_table_has_plain_days_and_short_floats_but_every_cent(registry):
    frame = pd.DataFrame(
        {
            "day": pd.to_datetime(["2015-01-15", "2015-01-16"]),
            "at": pd.to_datetime(["2015-01-15 00:00", "2015-01-15 09:30"]),
            "x": [-0.14404662781015823, 123456789012.34],
        }
    )
    assert shown(registry, frame).splitlines()[2:] == [
        "| 2015-01-15 | 2015-01-15 00:00:00 | -0.144047 |",
        "| 2015-01-16 | 2015-01-15 09:30:00 | 123456789012.34 |",
    ]


class Payment(BaseModel):
    to: str
    euros: Decimal
    iban: str = Field("hidden", repr=False)


class Batch(BaseModel):
    payments: list[Payment]
    total: Decimal


def test_a_long_record_keeps_its_total_and_says_what_it_leaves_out(registry):
    payments = [Payment(to=f"payee {n}", euros=Decimal("10.50")) for n in range(60)]
    text = shown(registry, Batch(payments=payments, total=Decimal("630.00")), rows=50)

    assert "| total | 630.00 |" in text and "| payee 49 | 10.50 |" in text
    assert "**payments** (60)" in text and text.endswith("and 10 more rows")
    assert "hidden" not in text
