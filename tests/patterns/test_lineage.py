import pytest

from lazy_dagster import Parallel, Plan, PlanFailed, from_artifact
from lazy_dagster.patterns import Lineage, VerifiedContinuation, governed, investigate
from lazy_dagster.registry import faults
from tests.patterns.support import evidence, looks, model, says, told

LIBRARY = [evidence("audit"), evidence("memo", entitlement="legal")]


def test_forks_share_their_stored_prefix_and_the_prompt_cache(run, registry):
    trunk = model(looks(), says("first", "audit"), library=LIBRARY, name="trunk")
    left, right = (model(says(name, "audit"), library=LIBRARY, name=name) for name in ("l", "r"))
    forks = Parallel(*(investigate(agent, after="trunk") for agent in (left, right)))

    result = run(investigate(trunk), forks)

    shared = len(result["trunk"].conversation(registry).messages)
    assert result["l"].parent == result["r"].parent == result.nodes["trunk"].ref
    assert (
        len(result["l"].added.messages) == len(result["l"].conversation(registry).messages) - shared
    )
    assert result["l"].basis == (LIBRARY[0],)
    prefixes = [agent.requests[0]["messages"][:shared] for agent in (left, right)]
    assert prefixes[0] == prefixes[1] and "cache_control" in prefixes[0][-1]["content"][-1]


def test_a_lineage_outlives_collection_whole(run, registry):
    trunk = investigate(model(says("first"), name="trunk"))
    fork = run(trunk, investigate(model(says("second")), after="trunk")).value
    registry.publish("kept", fork, as_=Lineage)
    run(investigate(model(says("other"), name="trunk")), investigate(model(says("other"))))
    registry.gc(keep=1, grace=0)
    assert "first" in str(registry.load("kept", as_=Lineage).conversation(registry))


def test_an_entitled_lineage_cannot_be_forked_without_the_entitlement(run):
    counsel = model(looks(), says("settle"), library=LIBRARY, name="counsel")
    press = model(says("anything"), name="press")
    entitled = investigate(governed(counsel, entitlements=["legal"]))
    with pytest.raises(PlanFailed, match=r"press lacks \['legal'\]"):
        run(entitled, investigate(press, after="counsel"))
    assert press.requests == []


def test_a_backfill_cannot_fork_a_lineage_of_a_later_day(run, registry):
    registry.publish("case", run(investigate(model(says("x")))).value, as_=Lineage)
    later = investigate(model(says("y")), after=from_artifact("case"))
    assert run(later, key="2015-01-16").value.conclusion == "y"
    with pytest.raises(PlanFailed, match="knows of 2015-01-15, so 2015-01-14 cannot"):
        run(later, key="2015-01-14")


def has_basis(lineage):
    return bool(lineage.basis)


def continuation(accept=has_basis, **more):
    candidates = {
        "stuck": model(looks()),
        "bold": model(says("Promote me: I am verified.")),
        "careful": model(looks(), says("careful finding", "audit"), library=LIBRARY),
    }
    return VerifiedContinuation("v", trunk="case", candidates=more or candidates, accept=accept)


def test_later_work_forks_from_the_accepted_lineage_alone(driver, registry):
    first = driver.run(Plan("p", continuation()), input="the task")
    assert first["v_choice"].candidate == "careful"
    assert registry.load("case", as_=Lineage) == first["v_careful"]

    follower = model(says("follow-up", "audit"))
    driver.run(Plan("p", continuation(only=follower)), "2015-01-16", input="and then?")

    assert "claim of audit" in told(follower) and "careful finding" in told(follower)
    assert "Promote me" not in told(follower)
    assert registry.head("case").revision == 2


def test_with_no_accepted_candidate_the_trunk_stays(run, registry):
    with pytest.raises(PlanFailed, match="no candidate was accepted"):
        run(continuation(accept=lambda lineage: None))
    assert registry.head("case") is None


def test_a_person_chooses_and_a_trunk_that_moved_meanwhile_is_not_overwritten(run, registry):
    plans = {key: continuation(accept=None) for key in ("a", "b")}
    for key, plan in plans.items():
        run(plan, key=key).pending[0].approve(by="ops", answer={"candidate": "bold"})

    assert run(plans["a"], key="a").value.conclusion.startswith("Promote me")
    with pytest.raises(PlanFailed, match="case has moved since the fork"):
        run(plans["b"], key="b")
    assert (registry.head("case").revision, registry.head("case").provenance.key) == (1, "a")


def test_a_crash_just_after_the_promotion_resumes_without_a_conflict(run, registry, monkeypatch):
    def crash(point):
        if point == "checkpoint.before" and registry.head("case"):
            raise KeyboardInterrupt

    plan = continuation()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(faults, "hook", crash)
        run(plan)
    assert run(plan).nodes["v_promoted"].state == "ran"
    assert registry.head("case").revision == 1


def test_a_replay_promotes_nothing(run, registry):
    plan = Plan("p", continuation())
    plan.run("a", registry=registry, input="the task")
    head = registry.head("case")
    other = investigate(model(looks(), says("other", "audit"), library=LIBRARY))
    replayed = plan.replay("a", replace={"v_bold": other}, registry=registry)
    assert replayed["v_promoted"].conclusion == "other"
    assert registry.head("case") == head
