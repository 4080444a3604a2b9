"""Withheld evidence is looked for in every byte that a run under Dagster leaves behind."""

import dagster as dg
import pytest

from lazy_dagster import Context, Plan, PlanFailed, Registry
from lazy_dagster.patterns import Evidence, confidential, investigate
from lazy_dagster.testing.agents import call
from tests.drivers import KEY
from tests.orchestration.support import Site
from tests.patterns.support import evidence, holds, looks, model, says, told

SECRET, PUBLIC = "the-takeover-is-on-friday", "the-accounts-are-audited"
LIBRARY = [
    evidence("accounts", PUBLIC),
    evidence("memo", SECRET, source="the-board-itself", entitlement="insider"),
]


def dig(ctx: Context) -> list[Evidence]:
    ctx.log.warning("hits: %s", LIBRARY)
    return LIBRARY


@pytest.fixture
def vault(tmp_path):
    return Registry(tmp_path / "vault")


@pytest.fixture
def site(registry, tmp_path):
    (home := tmp_path / "dagster").mkdir()
    with dg.DagsterInstance.local_temp(str(home), overrides=NO_TELEMETRY) as instance:
        yield Site(registry, instance, "plan")


NO_TELEMETRY = {"telemetry": {"enabled": False}}


def counsel(vault, *script):
    agent = model(*script, library=LIBRARY, name="counsel")
    terms = {"entitlements": ["insider"], "conclusions": ["trade", "wait"], "vault": vault}
    return confidential(agent, **terms)


def events(site, run):
    return str(site.instance.all_logs(run.id))


def test_private_evidence_sways_the_conclusion_and_is_found_nowhere(site, vault, tmp_path, capfd):
    def blab(last):
        return says("wait", "memo") if "exactly one of" in last else says(f"wait: {last}", "memo")

    nosy = [call("dig"), looks("memo"), says("x", "memo"), says("x", "accounts")]
    analyst = model(*nosy, library=LIBRARY, tools=[dig], name="analyst")
    plan = Plan("p", counsel(vault, looks(), blab), investigate(analyst))

    run = site.load(plan).run(KEY, input="May we trade?")

    assert run.success and site.registry.load("p/counsel", KEY) == "wait"
    assert plan.run(KEY, registry=site.registry, mode="resume").cost_of("counsel").tokens == 330
    # The search would find it: it finds the public claim, and the secret where that belongs.
    assert PUBLIC in events(site, run) and holds(site.registry.location, PUBLIC)
    assert holds(tmp_path / "dagster", PUBLIC) and holds(vault.location, SECRET)
    printed = str(capfd.readouterr())
    for hidden in (SECRET, "the-board-itself"):
        assert hidden not in told(analyst) + events(site, run) + printed
        assert not holds(site.registry.location, hidden) and not holds(tmp_path / "dagster", hidden)


def test_a_failure_in_the_vault_quotes_nothing(site, vault, tmp_path, capfd):
    run = site.load(Plan("p", counsel(vault, looks(), OSError(SECRET), looks()))).run(
        KEY, input="May we?"
    )

    assert "it came to no conclusion" in run.error and holds(vault.location, SECRET)
    assert SECRET not in events(site, run) + str(capfd.readouterr())
    assert not holds(site.registry.location, SECRET) and not holds(tmp_path / "dagster", SECRET)


def test_a_resume_keeps_the_turns_in_the_vault_and_counts_them_once(run, vault):
    step = counsel(vault, looks(), OSError("down"), says("wait", "memo"))
    with pytest.raises(PlanFailed):
        run(step)
    assert (run(step).cost.tokens, len(step.target.agent.requests)) == (220, 3)


def test_the_plans_own_registry_is_no_vault(run, registry):
    with pytest.raises(PlanFailed, match="must be another registry"):
        run(counsel(registry, looks(), says("wait")))
