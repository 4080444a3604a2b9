"""A DBOS workflow on SQLite, which syncs each commit. It exports nothing and serves nothing.

An error ends a workflow, so a resume rewinds it to the failed step. That goes through a queue,
which is polled ten times as often as by default.
"""

from contextlib import contextmanager

from dbos import DBOS, SetWorkflowID

from benchmarks.peers.durable import in_wal_mode

FAILED_STEP = 4


@contextmanager
def engine(folder, module, steps, pure):
    url = f"sqlite:///{in_wal_mode(folder / 'dbos.sqlite')}"
    quiet = {"enable_otlp": False, "log_level": "CRITICAL"}
    DBOS(config={"name": "work", "system_database_url": url, **quiet})
    durable_steps = [DBOS.step(name=step.__name__)(step) for step in steps]

    @DBOS.workflow()
    def work(value):
        for step in durable_steps:
            value = step(value)
        return value

    def run_one(start, resume):
        if resume:
            handle = DBOS.rewind_workflow(str(start), start_step=FAILED_STEP, queue_name="resumes")
            return handle.get_result(polling_interval_sec=0.02)
        with SetWorkflowID(str(start)):
            return work(start)

    DBOS.launch()
    DBOS.register_queue("resumes", polling_interval_sec=0.1)
    try:
        yield lambda starts, resume=False: [run_one(start, resume) for start in starts]
    finally:
        DBOS.destroy(destroy_registry=True)
