import importlib
import statistics
from itertools import pairwise

import pytest

from definitions import ecb, review
from definitions.commentary import Commentary
from lazy_dagster import PlanFailed
from lazy_dagster.registry import Registry
from lazy_dagster.testing.fake_api import FakeAPI


def test_the_franc_is_flagged_and_explained_by_rules(registry):
    day = review.plan.run("2015-01-15", registry=registry)

    assert day["triage"].category == "urgent"
    assert day["triage"].flagged[0] == "CHF"
    assert day["commentary"].written_by == "rules"
    assert "EUR/CHF fell 14.4%, from 1.201 to 1.028" in day["commentary"].text
    assert "CHF per euro" in day["report"]
    assert "<polyline" in day["report"]
    assert "European Central Bank" in day["report"]


@pytest.mark.parametrize(("key", "why"), [("2015-01-17", "weekend"), ("2015-04-03", "holiday")])
def test_a_closed_day_has_a_value_for_every_step(registry, key, why):
    day = review.plan.run(key, registry=registry)

    assert all(name in day for name in review.plan.wiring.selectable)
    assert day["rates"].empty
    assert day["triage"].category == "closed"
    assert why in day["commentary"].text


def test_the_first_business_day_is_judged_against_the_year_before(registry):
    day = review.plan.run("2015-01-02", registry=registry)

    dollars = day["history"].query("currency == 'USD'")
    usual = statistics.stdev(new / old - 1 for old, new in pairwise(dollars["rate"]))
    move = day["moves"].set_index("currency").loc["USD"]
    assert [str(d.date()) for d in dollars["day"].iloc[[0, -1]]] == ["2014-10-06", "2014-12-31"]
    assert (move["previous"], move["rate"]) == (1.2141, 1.2043)
    assert move["sigmas"] == pytest.approx((1.2043 / 1.2141 - 1) / usual)


def test_earlier_reviews_show_in_the_report_and_change_no_verdict(registry, tmp_path):
    alone = review.plan.run("2015-01-16", registry=Registry(tmp_path / "other"))
    _, after = review.plan.run_many(["2015-01-15", "2015-01-16"], registry=registry)

    assert after["moves"].equals(alone["moves"])
    assert alone["report"].count("no review") == 7
    assert after["report"].count("no review") == 6
    assert '<td class="urgent">urgent' in after["report"]


def test_a_date_past_the_source_is_an_error_and_no_holiday(registry):
    with pytest.raises(PlanFailed, match=r"fx/rates \[2999-01-01\].*has no 2999-01-01"):
        review.plan.run("2999-01-01", registry=registry)


def test_a_spoiled_rate_is_not_published(registry, monkeypatch):
    spoiled = ecb._published().copy()
    spoiled.loc["2015-01-14", "USD"] = 0
    monkeypatch.setattr(ecb, "_published", lambda: spoiled)

    with pytest.raises(PlanFailed, match="rates_are_positive"):
        review.plan.run("2015-01-14", registry=registry)
    assert registry.head("fx/rates", "2015-01-14") is None


def test_the_report_escapes_commentary(registry):
    day = review.plan.run("2015-01-15", registry=registry)
    ctx = type("Day", (), {"date": day["triage"].day})
    markup = Commentary(written_by="<b>", text="<script>alert(1)</script>")

    page = review.report(ctx, day["history"], day["moves"], day["triage"], markup, {})

    assert "<script>" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;" in page


@pytest.fixture
def rebuilt(monkeypatch):
    """The plan as it is declared under some environment variables."""
    with monkeypatch.context() as patch:

        def rebuilt(**variables):
            for name, value in variables.items():
                patch.setenv(name, value)
            return importlib.reload(review).plan

        yield rebuilt
    importlib.reload(review)


def test_a_key_alone_calls_no_model(rebuilt):
    assert "analyst" not in rebuilt(ANTHROPIC_API_KEY="not-a-key").wiring.nodes


def test_a_named_model_explains_and_is_credited(rebuilt, registry, monkeypatch):
    api = FakeAPI("The franc <jumped>.")
    monkeypatch.setattr("lazy_dagster.agents.model._default_client", lambda _: api.client())
    plan = rebuilt(FX_DEMO_MODEL="claude-haiku-5-5")

    calm, urgent = plan.run_many(["2015-01-14", "2015-01-15"], registry=registry)

    (request,) = api.requests
    assert "CHF" in str(request["messages"])
    assert calm["commentary"].written_by == "rules"
    assert urgent["commentary"].written_by == "claude-haiku-5-5"
    assert "The franc &lt;jumped&gt;." in urgent["report"]
