import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dagster as dg
import pytest

from lazy_dagster.inbox import MailboxError, Message
from lazy_dagster.orchestration.inbox import build_inbox_definitions
from lazy_dagster.recipes import PlanThenLoop, Router
from lazy_dagster.runtime import pending
from lazy_dagster.testing.agents import MockAgent
from tests.inbox.mail import KNOWN, Desk, mail, states
from tests.orchestration.support import Site
from tests.recipes.test_plan_execute import roles

EVENT_LOG = {"module": "lazy_dagster.orchestration.event_log", "class": "FastSqliteEventLogStorage"}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


class StoredSite(Site):
    """A sensor's requests see dynamic partitions only through a reference to a stored instance."""

    def tick(self, sensor=None):
        sensor = sensor or self.defs.resolve_sensor_def("desk_resume")
        with dg.build_sensor_context(
            instance=self.instance,
            instance_ref=self.instance.get_ref(),
            definitions=self.defs,
            resources={"registry": self.registry},
        ) as context:
            return sensor.evaluate_tick(context)


@pytest.fixture
def site(registry, tmp_path):
    (tmp_path / "dagster").mkdir()
    settings = {"event_log_storage": EVENT_LOG, "telemetry": {"enabled": False}}
    (tmp_path / "dagster" / "dagster.yaml").write_text(json.dumps(settings))
    with dg.DagsterInstance.from_config(str(tmp_path / "dagster")) as instance:
        yield StoredSite(registry, instance, "plan")


def load(site, inbox, **options):
    site.plan = inbox
    site.defs = build_inbox_definitions(inbox, registry=site.registry, ops=site.ops, **options)
    dg.Definitions.validate_loadable(site.defs)
    return inbox


def tick(site):
    """The mail sensor's requests, with its partitions added as the daemon would."""
    asked = site.tick(site.defs.resolve_sensor_def("desk_mail"))
    for added in asked.dynamic_partitions_requests:
        site.instance.add_dynamic_partitions(added.partitions_def_name, added.partition_keys)
    return asked.run_requests


def launch(site, request):
    return site.execute(site.defs.resolve_job_def("desk"), request.run_config, request.tags)


def vet(message: Message) -> str:
    if message.subject == "bad":
        raise ValueError("no such account")
    return "fine"


@pytest.mark.parametrize("ops", ["plan", "step"])
def test_one_run_drains_many_messages_and_the_ordinary_sensor_resumes(site, desk, ops):
    site.ops = ops
    inbox = load(site, desk.inbox(vet))
    assert tick(site) == []
    desk.drop(mail("bad"), mail("ask", KNOWN), mail("spam", dmarc="fail"), mail("a"), mail("b"))
    (request,) = tick(site)
    ran = launch(site, request)

    keys = [status.key for status in inbox.statuses(site.registry)]
    assert states(inbox, site.registry) == ["failed", "queued", "rejected", "done", "done"]
    assert not ran.success
    assert "no such account" in ran.error
    assert ran.days("desk/handle") == sorted(keys[3:])
    assert tick(site) == site.resume() == []

    site.pending()[0].approve(by="ops")
    (resumed,) = site.resume()
    assert (resumed.success, resumed.days("desk/handle")) == (True, [keys[1]])
    assert desk.handled == ["a", "b", "ask"]


def test_rejected_mail_leaves_the_run_green(site, desk):
    load(site, desk.inbox())
    desk.drop(mail("spam", dmarc="fail"))
    (request,) = tick(site)
    assert launch(site, request).success
    assert (desk.handled, tick(site)) == ([], [])


def test_messages_of_a_run_that_died_are_tried_again_one_by_one(site, desk):
    inbox = load(site, desk.inbox(), limit=2)
    desk.drop(mail("a"), mail("b"), mail("c"))
    (first,) = tick(site)
    job = site.defs.resolve_job_def("desk")
    run = site.instance.create_run_for_job(job, run_config=first.run_config, tags=first.tags)
    (second,) = tick(site)
    launch(site, second)
    assert (desk.handled, tick(site)) == (["c"], [])

    site.instance.report_run_failed(run)
    a, _ = tick(site)
    launch(site, a)
    assert len(tick(site)) == 1
    assert tick(site) == []
    assert states(inbox, site.registry) == ["done", "failed", "done"]


def test_messages_of_a_terminated_run_wait_for_a_person(site, desk):
    load(site, desk.inbox())
    desk.drop(mail("a"), mail("b"))
    (first,) = tick(site)
    job = site.defs.resolve_job_def("desk")
    run = site.instance.create_run_for_job(job, run_config=first.run_config, tags=first.tags)
    site.instance.report_run_canceled(run)
    desk.drop(mail("c"))

    (second,) = tick(site)
    launch(site, second)
    assert (desk.handled, tick(site)) == (["c"], [])
    assert "was terminated" in site.tick(site.defs.resolve_sensor_def("desk_mail")).skip_message
    launch(site, first)
    assert sorted(desk.handled) == ["a", "b", "c"]


def test_mail_drained_outside_dagster_is_resumed_inside_it(site, desk):
    inbox = load(site, desk.inbox())
    desk.drop(mail("ask", KNOWN))
    inbox.drain(site.registry)[0].pending[0].approve(by="ops")
    assert tick(site) == []
    site.resume()
    assert desk.handled == ["ask"]


def test_a_mailbox_that_is_away_fails_the_tick_but_holds_up_no_stored_mail(site, desk):
    inbox = load(site, desk.inbox())
    desk.drop(mail("a"))
    inbox.collect(site.registry)
    desk.folder.rename(desk.folder.with_name("gone"))
    launch(site, *tick(site))
    assert desk.handled == ["a"]
    with pytest.raises(MailboxError):
        tick(site)


def test_recipes_show_as_assets(site, desk):
    specialists = {"research": MockAgent(["Found it."]), "reply": MockAgent(["Thanks."])}
    front = Router("front", triage=MockAgent(["research"]), specialists=specialists)
    load(site, desk.inbox(front, PlanThenLoop("job", **roles())))
    desk.drop(mail("Light the hall"))
    ran = launch(site, *tick(site))

    made = {name.removeprefix("desk/") for name, _ in ran.made}
    assert made >= {"front_triage", "front_research", "front_route", "job_rounds", "job_verdict"}
    assert "front_reply" not in made
    assert [c.passed for (_, name, _), c in ran.checks.items() if name == "passed"] == [True]


DEFINITIONS = """
from pathlib import Path
from lazy_dagster.orchestration.inbox import build_inbox_definitions
from tests.inbox.mail import Desk

root = Path(__file__).parent
defs = build_inbox_definitions(Desk(root).inbox(), registry=root / "registry", interval=1)
"""


@pytest.mark.slow
def test_the_daemon_drains_and_resumes(site, desk, tmp_path):
    def wait_for(wanted):
        deadline = time.monotonic() + 240
        while states(desk.inbox(), site.registry) != wanted:
            assert daemon.poll() is None
            assert time.monotonic() < deadline, desk.inbox().statuses(site.registry)
            time.sleep(0.5)

    (tmp_path / "defs.py").write_text(DEFINITIONS)
    desk.drop(mail("a"), mail("ask", KNOWN), mail("b"))
    daemon = subprocess.Popen(
        [Path(sys.executable).with_name("dagster-daemon"), "run", "-f", tmp_path / "defs.py"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "DAGSTER_HOME": str(tmp_path / "dagster")},
        start_new_session=True,
    )
    try:
        wait_for(["done", "queued", "done"])
        pending(site.registry, "desk")[0].approve(by="ops")
        wait_for(["done"] * 3)
    finally:
        os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()
    assert desk.handled == ["a", "b", "ask"]
    assert site.instance.get_runs_count() == 2
