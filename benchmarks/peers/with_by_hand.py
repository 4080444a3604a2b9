"""No engine: each frame goes to a parquet file, and a resume starts from the last one there is."""

from contextlib import contextmanager

import pandas as pd

from benchmarks.peers.durable import sync


@contextmanager
def engine(folder, module, steps, pure):
    def run_one(start):
        files = [folder / f"{start}-{step.__name__}.parquet" for step in steps[:-1]]
        finished = sum(file.exists() for file in files)
        value = pd.read_parquet(files[finished - 1]) if finished else start
        for step, file in zip(steps[finished:], files[finished:], strict=False):
            value, upload = step(value), file.with_suffix(".tmp")
            value.to_parquet(upload)
            sync(upload)
            sync(upload.replace(file))
        return steps[-1](value)

    yield lambda starts, resume=False: list(map(run_one, starts))
