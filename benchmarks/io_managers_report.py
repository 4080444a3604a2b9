"""The results of benchmarks/io_managers.py as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean, median

from benchmarks.harness import Figure, duration, table

Cell = dict[str, dict[str, float]]
Results = dict[str, dict[str, Cell]]
"""By operation, then frame, then contender, then figure."""

PEERS = ("DuckDB", "Delta", "Polars")
COMPARISONS = {
    "pandas 3 / best peer": ("registry, pandas 3", PEERS),
    "polars / best peer": ("registry, polars", PEERS),
    "pandas 2 / best pandas peer": ("registry, pandas 2", PEERS[:2]),
    "pandas 2 / pickle": ("registry, pandas 2", ("pickle",)),
}
TARGETS = {"unchanged rewrite": 4}  # The others' is 2x.
NOTES = """\
The best peer is whichever of DuckDB, Delta and Polars is best in that cell. DuckDB, Delta and
pickle hold pandas 2 frames. The Polars manager holds polars frames, so it converts nothing.
Pickle cannot choose columns, and reads them all. Polars and pickle give a year as a dict and
the others as one table. Delta's manager filters a time window by its first day alone, so it is
timed on the same partitioned table read whole. Files are in the page cache, and Dagster's event
log is in memory. Peak memory is the rise over what the process held before the run; polars'
allocator keeps freed memory, so its figure can be too low. The registry's time includes opening
and closing it.

Durability differs. The registry syncs each file, its folder and the commit before it returns,
and checks a checksum when it reads. DuckDB syncs its commit. Delta commits atomically and does
not sync. Polars and pickle overwrite their file in place without a sync, so a crash can lose
both versions."""


def report(results: Results) -> str:
    """The geometric means, then every cell."""
    sections = [
        _means(results, "inside", "Speed-up inside the IO manager"),
        _means(results, "wall", "Speed-up of the whole materialisation"),
        _means(results, "cpu", "Speed-up in CPU time of the whole materialisation"),
    ]
    if written := results.get("first write"):
        ratios = [f"{1 / _mean(written, 'bytes', *pair):.2f}x" for pair in COMPARISONS.values()]
        sections.append(_table("Size of the files", ["", *COMPARISONS], [["ratio", *ratios]]))
        smallest = next(iter(written))
        own = median(figures["wall"] - figures["inside"] for figures in written[smallest].values())
        share = own / written[smallest]["registry, pandas 3"]["wall"]
        sections.append(
            f"Dagster itself takes {own * 1000:.0f} ms of a materialisation, whichever the IO "
            f"manager: {share:.0%} of the registry's first write of {smallest}."
        )
        sections.append(_cells("kB on disk", written, lambda f: f"{f['bytes'] / 1e3:,.0f}"))
    for operation, cells in results.items():
        title = f"{operation.capitalize()}: ms inside the manager / wall ms / CPU ms / peak MB"
        sections.append(_cells(title, cells, _figures))
    return "\n\n".join([*sections, NOTES])


def targets(results: Results) -> Iterator[Figure]:
    """Each operation on pandas 3 frames against the best peer in each cell, by geometric mean."""
    ours = "registry, pandas 3"
    for operation, cells in results.items():
        taken = geometric_mean(cell[ours]["inside"] for cell in cells.values())
        ratio, target = _mean(cells, "inside", ours, PEERS), TARGETS.get(operation, 2)
        times = duration(taken), f"the best in each cell: {duration(taken * ratio)}"
        work = f"IO manager, {operation} (mean of {len(cells)} frames)"
        yield Figure(work, *times, f"{ratio:.2f}x", f"{target}x", ratio >= target)
    if written := results.get("first write"):
        size = 1 / _mean(written, "bytes", ours, PEERS)
        work = "IO manager, file size over the smallest peer's"
        yield Figure(work, f"{size:.2f}x", target="under 1.2x", met=size < 1.2)


def exactness(counts: dict[str, dict[str, int]]) -> str:
    """What became of the awkward frames in each IO manager."""
    rows = [[name, *map(str, outcomes.values())] for name, outcomes in counts.items()]
    return _table("Awkward pandas frames", ["", *next(iter(counts.values()))], rows)


def _mean(cells: dict[str, Cell], figure: str, ours: str, peers: Sequence[str]) -> float:
    return geometric_mean(
        min(cell[peer][figure] for peer in peers) / cell[ours][figure] for cell in cells.values()
    )


def _means(results: Results, figure: str, title: str) -> str:
    rows = [
        [operation, *(f"{_mean(cells, figure, *pair):.2f}x" for pair in COMPARISONS.values())]
        for operation, cells in results.items()
    ]
    return _table(f"{title} (geometric mean)", ["", *COMPARISONS], rows)


def _figures(figures: dict[str, float]) -> str:
    times = (f"{figures[name] * 1000:,.0f}" for name in ("wall", "cpu"))
    return " / ".join(
        [f"{figures['inside'] * 1000:,.1f}", *times, f"{figures['memory'] / 1e6:.0f}"]
    )


def _cells(title: str, cells: dict[str, Cell], show: Callable[[dict[str, float]], str]) -> str:
    contenders = list(next(iter(cells.values())))
    rows = [[frame, *(show(cell[name]) for name in contenders)] for frame, cell in cells.items()]
    return _table(title, ["rows", *contenders], rows)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return f"### {title}\n\n{table(header, rows)}"
