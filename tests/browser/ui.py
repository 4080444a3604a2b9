"""What a person does in Dagster's UI."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from tests.runtime.world import eventually

IMAGES = Path(__file__).parents[2] / "docs/images"
PATIENCE = 300
_FAILURES = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
PHOTOGRAPHS = bool(os.environ.get("UPDATE_SCREENSHOTS"))


class Ui:
    def __init__(self, page, instance):
        self.page, self.instance = page, instance

    def materialise(self, job, day):
        """Materialise all of a job for one day, or a range."""
        self.page.goto(f"/locations/demo/jobs/{job}")
        self.page.get_by_role("button", name="Materialize all").click()
        dialog = self.page.get_by_role("dialog")
        choice = dialog.get_by_placeholder(re.compile("^ex"))
        # Dagster asks first if it has never materialised an upstream asset.
        confirm = dialog.get_by_role("button", name="Confirm")
        choice.or_(confirm).first.wait_for()
        if confirm.is_visible():
            confirm.click()
        choice.fill(day)
        choice.press("Enter")
        with self.runs(1):
            dialog.get_by_role("button", name=re.compile("Launch (1 run|backfill)")).click()

    def materialise_unpartitioned(self, job):
        self.page.goto(f"/locations/demo/jobs/{job}")
        with self.runs(1):
            self.page.get_by_role("button", name="Materialize all").click()

    def check_status(self, key):
        """That of a check's latest evaluation, if it has one."""
        self.page.wait_for_timeout(500)  # The poll's pace.
        record = self.instance.get_latest_asset_check_evaluation_record(key)
        return record and record.status.value

    def decide(self, link, by="treasury"):
        """Two clicks and a name. The decision is one run, and the sensor's resume another."""
        self.page.get_by_role("link", name=link).first.click()
        self.page.locator(".CodeMirror-line", has_text="by: ''").click()
        for key in ("End", "ArrowLeft"):
            self.page.keyboard.press(key)
        self.page.keyboard.type(by)
        self.page.wait_for_timeout(2000)  # The launchpad takes up an edit after a pause.
        with self.runs(2):
            self.page.get_by_role("button", name="Launch Run").click()

    def open_partition(self, asset, day):
        self.page.goto(f"/assets/{asset}?view=partitions&partition={day}")

    @contextmanager
    def runs(self, count):
        """What happens inside must lead to exactly so many runs, all of them green."""
        before = {run.run_id for run in self.instance.get_runs()}
        yield

        def new():
            self.page.wait_for_timeout(500)  # The poll's pace. Playwright serves routes meanwhile.
            return [run for run in self.instance.get_runs() if run.run_id not in before]

        eventually(new, PATIENCE)
        self.page.goto("about:blank")  # An open page polls the server, which slows the runs.
        eventually(lambda: sum(run.is_finished for run in new()) >= count, PATIENCE)
        failures = [
            entry.dagster_event.event_specific_data.error
            for run in new()
            for entry in self.instance.all_logs(run.run_id, _FAILURES)
        ]
        assert [run.is_success for run in new()] == [True] * count, failures

    def photograph(self, name):
        """With UPDATE_SCREENSHOTS=1, save the page for the docs."""
        if PHOTOGRAPHS:
            self.page.wait_for_timeout(3000)
            self.page.screenshot(path=IMAGES / f"{name}.png")
