"""How long one tick of the resume sensor takes over many paused keys.

python -m benchmarks.sensor [--quick]
"""

import os
import tempfile
import time
from pathlib import Path

import dagster as dg

from benchmarks.harness import command_line, print_summary, within
from lazy_dagster import Context, Plan, Registry, build_definitions


def waiting_plan(inbox: Path) -> Plan:
    def orders(ctx: Context) -> str:
        return ctx.key

    def statement(orders: str, ctx: Context) -> str:
        return ctx.wait_for_file(inbox / f"{ctx.key}.csv").read_text()

    def total(statement: str) -> int:
        return len(statement)

    return Plan("settle", orders, statement, total)


def main(count: int) -> None:
    days = dg.DailyPartitionsDefinition("1990-01-01")
    keys = days.get_partition_keys()[:count]
    with (
        tempfile.TemporaryDirectory() as folder,
        Registry(Path(folder, "registry")) as registry,
        dg.DagsterInstance.ephemeral() as instance,
    ):
        inbox = Path(folder)
        plan = waiting_plan(inbox)
        plan.run_many(keys, registry=registry)
        defs = build_definitions(plan, partitions_def=days, registry=registry)
        sensor = defs.resolve_sensor_def("settle_resume")
        defs.resolve_job_def("settle")

        print(f"One tick over {count:,} paused keys.\n")
        print("| Files that arrive | Runs | Keys resumed | Wall s | CPU s |\n|---|---|---|---|---|")
        slowest = 0.0
        arrivals = {"none": [], "20, scattered": keys[:: count // 20], "all": keys}
        for label, arrived in arrivals.items():
            for key in arrived:
                if not (file := inbox / f"{key}.csv").exists():
                    file.write_text("ok")
                    os.utime(file, (time.time() - 60,) * 2)
            with dg.build_sensor_context(
                instance, definitions=defs, resources={"registry": registry}
            ) as context:
                wall, cpu = time.perf_counter(), time.process_time()
                requests = sensor.evaluate_tick(context).run_requests or []
                wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            configs = (request.run_config["resources"]["settle_run"] for request in requests)
            resumed = sum(len(config["config"]["keys"]) for config in configs)
            print(f"| {label} | {len(requests)} | {resumed:,} | {wall:.2f} | {cpu:.2f} |")
            slowest = max(slowest, wall)
    print_summary([within(f"A sensor tick over {count:,} paused keys, at worst", slowest, 2)])


if __name__ == "__main__":
    main(500 if command_line(__doc__, "500 keys").parse_args().quick else 10_000)
