"""What `make demo` runs: a month of reviews, a few settlements and dbt, all through Dagster.

It plays the counterparty and the approver for three days, and leaves a fourth to you.
"""

import os
import shlex
import shutil
import sys
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any

import dagster as dg
from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from definitions import counterparty, ledger, review, settlement
from definitions.commentary import Triage
from definitions.home import home
from definitions.risk import Limit
from lazy_dagster import Plan, Registry
from lazy_dagster.orchestration import run_config
from lazy_dagster.runtime import pending

JANUARY = [f"2015-01-{day:02}" for day in range(1, 32)]
SETTLED = {"2015-01-14": Decimal(0), "2015-01-15": Decimal(0), "2015-01-16": Decimal(25)}
"""The days that the script settles, each with the fee that the counterparty adds unasked."""
YOURS = "2015-01-30"

console = Console(highlight=False)


class Demo:
    """Launches the jobs in this process, and remembers how each check last turned out."""

    def __init__(self, defs: dg.Definitions, instance: dg.DagsterInstance) -> None:
        self.defs, self.instance, self.registry = defs, instance, Registry()
        self.checks: dict[object, dg.AssetCheckEvaluation] = {}

    def review(self) -> None:
        self._backfill(review.plan, JANUARY)
        days = self.registry.load_many("fx/triage", JANUARY, as_=dict[str, Triage])
        kinds = Counter(day.category for day in days.values()).most_common()
        _heading("Review", f"January 2015: {', '.join(f'{n} {kind}' for kind, n in kinds)} days")
        rows = self.registry.sql(
            "SELECT partition, currency, previous, rate, format('{:+.1f}%', 100 * change), "
            "round(sigmas, 1) FROM fx.anomalies WHERE partition BETWEEN ? AND ? "
            "ORDER BY abs(sigmas) DESC LIMIT 4",
            [JANUARY[0], JANUARY[-1]],
        ).fetchall()
        _table(["Day", "Currency", "Last fixing", "Rate", "Change", "Std. deviations"], rows)
        worst = rows[0][0]
        page = home() / f"report-{worst}.html"
        page.write_text(self.registry.load("fx/report", worst), encoding="utf-8")
        _line(f"Rates: European Central Bank. The report is at {_shown(page)}")

    def settle(self) -> None:
        self._backfill(settlement.plan, list(SETTLED))
        for day in self._waiting_for("file"):
            counterparty.confirm(day, self.registry, SETTLED[day])
        self._backfill(settlement.plan, list(SETTLED))
        for day in self._waiting_for("approval"):
            for request in pending(self.registry, "settlement", day):
                request.approve(by="demo script", comment="A simulated approval.")
        self._backfill(settlement.plan, list(SETTLED))
        self._backfill(settlement.plan, [YOURS])

        _heading("Settlement", "with a simulated counterparty and approver")
        booked = defaultdict(list)
        for entry in ledger.entries():
            booked[entry.day].append(entry.receipt.euros)
        rows = [(day, f"ledger entries: {len(e)}", f"{sum(e):,}") for day, e in booked.items()]
        waits = dict.fromkeys((p.key, f"waiting: {p.kind}", "") for p in pending(self.registry))
        _table(["Day", "State", "Euros"], [*rows, *waits])

    def analyse(self) -> None:
        self._launch("treasury_dbt")
        self._launch("risk")
        _heading("dbt", "marts built from the plans' artifacts, and read back by a plan")
        rows = [
            (name, self.registry.summary(head.ref).rows)
            for name in self.registry.names("treasury/")
            for head in self.registry.heads(name).values()
        ]
        _table(["Mart", "Rows"], rows)
        limits = self.registry.load("risk/limits", as_=dict[str, Limit])
        amounts = ", ".join(f"{currency} {limit.euros:,}" for currency, limit in limits.items())
        _line(f"Limits in euros: {amounts}")

    def conclude(self) -> None:
        # A failed blocking check would have failed its run, so those that are left only warn.
        checks = [check for check in self.checks.values() if check.check_name != "not_waiting"]
        warnings = [check for check in checks if not check.passed]
        _heading("Checks", f"{len(checks) - len(warnings)} of {len(checks)} passed")
        for check in warnings:
            asset = check.asset_key.to_user_string()
            _line(f"Warning: {check.check_name} on {asset}, {check.partition}")

        waits = {item.kind for item in pending(self.registry, "settlement", YOURS)}
        _heading("Next", f"settle {YOURS} yourself" if waits else "look around")
        resume = f"lazy-dagster run definitions.settlement:plan --key {YOURS} --mode resume"
        commands = [
            f"source {_shown(Path(sys.prefix, 'bin', 'activate'))}",
            f"export LAZY_DAGSTER_HOME={_shown(Path(self.registry.location))}",
            "lazy-dagster pending",
        ]
        if "file" in waits:
            commands += [f"python -m definitions.counterparty {YOURS}", resume]
        if waits:
            commands += [f"lazy-dagster approve settlement {YOURS}", resume]
        for command in commands:
            _line(command, "cyan")
        console.print(
            "\n  Or open the Dagster UI, whose sensor resumes by itself: [cyan]make dev\n"
        )

    def _waiting_for(self, kind: str) -> list[str]:
        waits = pending(self.registry, "settlement")
        return [item.key for item in waits if item.kind == kind and item.key in SETTLED]

    def _backfill(self, plan: Plan, days: list[str]) -> None:
        """One run for a range of days. It resumes, so that what is finished is not done again."""
        tags = {
            "dagster/asset_partition_range_start": days[0],
            "dagster/asset_partition_range_end": days[-1],
        }
        self._launch(plan.name, tags, run_config(plan, mode="resume"))

    def _launch(
        self, job: str, tags: dict[str, str] | None = None, config: dict[str, Any] | None = None
    ) -> None:
        quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
        with console.status(f"Running the job {job}"):
            result = self.defs.resolve_job_def(job).execute_in_process(
                quiet | (config or {}), self.instance, tags=tags, raise_on_error=False
            )
        if not result.success:
            raise SystemExit(f"The job {job} failed. `make dev` shows its run, {result.run_id}.")
        for check in result.get_asset_check_evaluations():
            self.checks[check.asset_check_key, check.partition] = check


def _heading(title: str, about: str) -> None:
    console.print(f"\n[bold]{title}[/]  {escape(about)}")


def _line(text: str, style: str = "") -> None:
    console.print(f"  {text}", style=style, markup=False, soft_wrap=True)


def _table(columns: list[str], rows: list[Any]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 2))
    for column in table.columns[1 + (len(columns) > 2) :]:
        column.justify = "right"
    for row in rows:
        table.add_row(*(escape(str(cell)) for cell in row))
    console.print(table)


def _shown(path: Path) -> str:
    """A path as short as it can be, ready to paste into a shell."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path))


def main() -> None:
    """Run the demo. A second time it finds the work done, and books nothing."""
    os.environ.setdefault("LAZY_DAGSTER_HOME", str(home() / "registry"))
    dagster_home = Path(os.environ.setdefault("DAGSTER_HOME", str(home().resolve() / "dagster")))
    for folder in (home(), dagster_home):
        folder.mkdir(parents=True, exist_ok=True)
    if not (dagster_home / "dagster.yaml").exists():
        shutil.copy(Path(__file__).with_name("dagster.yaml"), dagster_home)
    with console.status("Loading the plans and the dbt project"):
        from definitions.defs import defs
    with dg.DagsterInstance.get() as instance:
        demo = Demo(defs, instance)
        demo.review()
        demo.settle()
        demo.analyse()
        demo.conclude()


if __name__ == "__main__":
    main()
