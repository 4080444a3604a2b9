"""What `build_definitions` declares, and how it sits in a project."""

from datetime import UTC, datetime

import dagster as dg
import pandas as pd
import pytest
from dagster._core.remote_representation.external_data import RepositorySnap

from lazy_dagster import (
    Approval,
    Check,
    CheckResult,
    Context,
    Plan,
    Registry,
    Route,
    Step,
    from_artifact,
)
from lazy_dagster.orchestration import (
    AssetOptions,
    build_assets,
    build_definitions,
    build_resources,
    deployments,
)
from lazy_dagster.registry import generate_key
from lazy_dagster.runtime import Request
from lazy_dagster.testing.agents import MockAgent
from tests.orchestration.support import D1, D2, D3, JANUARY, Site, asset_key


def one() -> int:
    return 1


def pick(one: int) -> bool:
    return True


def plus(x: int) -> int:
    return x + 1


@pytest.mark.parametrize("registry", [None, "folder", "object"])
def test_several_calls_merge_with_a_users_own_definitions(tmp_path, registry):
    @dg.asset(ins={"x": dg.AssetIn(["b", "plus"])})
    def mine(x: int) -> int:
        return x * 10

    def where():
        return {"folder": tmp_path / "r", "object": Registry(tmp_path / "r"), None: None}[registry]

    second = Plan("b", Step(plus, inputs={"x": from_artifact("a/one")}))
    defs = dg.Definitions.merge(
        build_definitions(Plan("a", one), Plan("c", one), registry=where(), partitions_def={}),
        build_definitions(second, registry=where(), ops="step"),
        dg.Definitions([mine]),
    )

    dg.Definitions.validate_loadable(defs)
    assert (
        defs.resolve_implicit_global_asset_job_def().execute_in_process().output_for_node("mine")
        == 20
    )
    assert sorted(sensor.name for sensor in defs.get_repository_def().sensor_defs) == [
        *("a_resume", "b_resume", "c_resume", "registry_stale")
    ]
    assert [found.plan.name for found in deployments(defs)] == ["a", "b", "c"]


def test_the_assets_work_alone(registry):
    result = dg.materialize(build_assets(Plan("p", one, plus)), resources=build_resources(registry))
    assert result.success and registry.load("p/plus") == 2


def test_a_deployment_runs_a_plan_as_dagster_would(registry):
    class Desk(dg.ConfigurableResource):
        fee: int

    def fee(desk: Desk) -> int:
        return desk.fee

    plan = Plan("p", fee)
    defs = build_definitions(
        plan, partitions_def=JANUARY, registry=registry, resources={"desk": Desk(fee=3)}
    )
    (found,) = deployments(defs)
    with found.options() as options, Request(found.plan, **options) as request:
        request.run(*request.open([D1]))

    assert registry.load("p/fee", D1) == 3
    with found.options(registry=registry, resources=()) as options:
        assert (options["registry"], options["resources"]) == (registry, {})


def test_options_label_every_asset_and_a_step_has_the_last_word(site):
    options = AssetOptions(
        "bank/fx", "desk", ["team:ops"], {"tier": "1"}, dg.AutomationCondition.eager()
    )
    special = Step(one, pool="warehouse", tags={"tier": "2"}, owners=["team:data"], group="raw")
    route = Route(pick, {True: Step(plus, "up"), False: Step(plus, "down")}, name="r")
    reader = Plan("q", Step(plus, inputs={"x": from_artifact("p/r")}))
    site.load(Plan("p", special, route), reader, options=options, days=None)

    def labels(name):
        node = site.graph.get(asset_key(f"bank/fx/{name}"))
        return node.group_name, list(node.owners), node.tags["tier"]

    assert labels("p/one") == ("raw", ["team:data"], "2")
    assert labels("p/r") == labels("p/up") == ("desk", ["team:ops"], "1")
    assert site.parents("bank/fx/q/plus") == {"bank/fx/p/r"}
    job = site.defs.resolve_job_def("p")
    pools = {op.name: op.pool for op in job.graph.iterate_op_defs()}
    assert (
        pools
        == {
            "plan": {"p_steps": "warehouse"},
            "step": {"p__one": "warehouse", "p__pick": None, "p__r": None},
        }[site.ops]
    )
    assert site.run().success and site.registry.load("q/plus") == 3


def test_eager_automation_does_not_wait_for_an_untaken_branch(one_site):
    route = Route(pick, {True: Step(plus, "up"), False: Step(plus, "down")}, name="r")
    options = AssetOptions(automation_condition=dg.AutomationCondition.eager())
    site = one_site.load(Plan("p", one, route), options=options, days=None)
    before = dg.evaluate_automation_conditions(site.defs, site.instance)
    site.run(select=["p/one"])

    after = dg.evaluate_automation_conditions(site.defs, site.instance, cursor=before.cursor)
    assert after.get_num_requested(asset_key("p/r")) == 1


def test_the_webserver_sees_each_readers_own_window(site):
    def past(before: list[int]) -> int:
        return len(before)

    window = Step(past, inputs={"before": from_artifact("q/one", window=2)})
    same = Step(plus, inputs={"x": from_artifact("q/one")})
    site.load(Plan("p", same, window), Plan("q", one))

    nodes = RepositorySnap.from_def(site.defs.get_repository_def()).asset_nodes
    edges = {n.asset_key.path[-1]: e.partition_mapping for n in nodes for e in n.parent_edges}
    assert edges["plus"] is None
    assert (edges["past"].start_offset, edges["past"].end_offset) == (-2, -1)


@pytest.mark.parametrize(
    ("partitions", "schedule", "keys"),
    [
        (JANUARY, True, [D2]),
        (JANUARY, "0 6 * * *", [D2]),
        (None, "0 6 * * *", [None]),
        (dg.StaticPartitionsDefinition(["a", "b"]), "0 6 * * *", ["a", "b"]),
        (
            dg.MultiPartitionsDefinition(
                {"day": JANUARY, "desk": dg.StaticPartitionsDefinition(["a", "b"])}
            ),
            "0 6 * * *",
            [f"{D2}|a", f"{D2}|b"],
        ),
    ],
)
def test_a_schedule_is_one_argument(one_site, partitions, schedule, keys):
    defs = one_site.load(Plan("p", one), days=partitions, schedule=schedule).defs
    at = datetime.fromisoformat(f"{D3}T06:00").replace(tzinfo=UTC)
    context = dg.build_schedule_context(
        one_site.instance, at, repository_def=defs.get_repository_def()
    )

    requests = defs.resolve_schedule_def("p_schedule").evaluate_tick(context).run_requests
    assert [request.partition_key for request in requests] == keys


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([[Plan("p", one)]], {}, "one to an argument"),
        ([Plan("p", one), Plan("p", one)], {}, "2 plans are named 'p'"),
        ([Plan("p", one)], {"partitions_def": {"q": JANUARY}}, "names 'q'"),
        ([Plan("p", one)], {"ops": "steps"}, "ops must be"),
        ([Plan("p", one)], {"schedule": True}, "no time partitions"),
        ([Plan("p", Step(one, pool="a"), Step(plus, pool="b"))], {}, 'Use ops="step"'),
    ],
)
def test_a_mistake_is_named(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_definitions(*arguments, **options)


def test_owners_are_a_list():
    with pytest.raises(TypeError, match="owners takes a list"):
        AssetOptions(owners="team:ops")


def test_nothing_of_an_encrypted_registry_reaches_dagster(tmp_path):
    secret, key = "-".join(["iban", "4711"]), generate_key()

    def table() -> pd.DataFrame:
        return pd.DataFrame({secret: [secret]})

    def quoting(table: pd.DataFrame) -> CheckResult:
        return CheckResult(False, secret, 1, [{"row": secret}])

    def parse(table: pd.DataFrame, ctx: Context) -> int:
        if ctx.key == D2:
            raise ValueError(secret)
        return 1

    plan = Plan("p", Step(table, checks=[Check(quoting, blocking=False)]), parse, Approval("gate"))
    with dg.DagsterInstance.ephemeral() as instance:
        site = Site(Registry(tmp_path / "sealed", key=key), instance, "plan").load(plan)
        run = site.run(D1, D2)
        seen = repr(instance.all_logs(run.id)) + repr(instance.get_run_by_id(run.id))
    seen += repr(RepositorySnap.from_def(site.defs.get_repository_def()))

    assert f"p/parse [{D2}]" in run.error
    assert run.made["p/table", D1].metadata["dagster/row_count"].value == 1
    assert "approve" in run.observed["p/gate", D1].metadata
    assert secret not in seen and key not in seen


def test_an_agents_transcript_is_in_its_metadata(one_site):
    def question() -> str:
        return "Why?"

    plan = Plan("p", question, Step(MockAgent(["Because of the [franc](x)."]), name="explain"))
    metadata = one_site.load(plan).run(D1).made["p/explain", D1].metadata

    assert "```\nBecause of the [franc](x).\n```" in metadata["transcript"].value
