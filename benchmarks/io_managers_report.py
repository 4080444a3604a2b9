"""The results of benchmarks/io_managers.py as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean, median

from benchmarks.harness import Figure, duration, table

Cell = dict[str, dict[str, float]]
Results = dict[str, dict[str, Cell]]
"""By operation, then frame, then contender, then figure."""

PEERS = ("DuckDB", "Delta", "Polars")
POLARS = ("registry, polars", PEERS)
PANDAS = ("registry, pandas 2", PEERS[:2])
MIXED = ("registry, pandas 3", PEERS)
PICKLE = ("registry, pandas 2", ("pickle",))
COMPARISONS = {
    "polars / best of all three": POLARS,
    "pandas 2 / best pandas manager": PANDAS,
    "pandas 3 / best of all three": MIXED,
    "pandas 2 / pickle": PICKLE,
}
TARGETS = {"unchanged rewrite": 4}  # The others' is 2x.
MOST_BYTES = 1.2
NOTES = """\
DuckDB, Delta and pickle hold pandas 2 frames, and the Polars manager holds polars 1 frames. The
registry runs beside them with each kind of frame, on the very same libraries, and is judged
against whichever is best in each cell: with polars frames of all three managers, and with pandas
frames of the two that give pandas. On pandas 3, which those two do not run on, text needs no
Python objects: that column flatters the registry against them, and charges it for a conversion
that the Polars manager does not make. Only the market frame goes to 10 million rows.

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
        sections.append(
            f"Dagster itself takes {own * 1000:.0f} ms of a small materialisation, whichever the "
            "IO manager."
        )
        sections.append(_cells("kB on disk", written, lambda f: f"{f['bytes'] / 1e3:,.0f}"))
    for operation, cells in results.items():
        title = f"{operation.capitalize()}: ms inside the manager / wall ms / CPU ms / peak MB"
        sections.append(_cells(title, cells, _figures))
    return "\n\n".join([*sections, NOTES])


def targets(results: Results) -> Iterator[Figure]:
    """Like with like, by geometric mean: inside the manager, and over the whole materialisation."""
    kinds = {
        "polars frames": (POLARS, "DuckDB, Delta or Polars"),
        "pandas frames": (PANDAS, "DuckDB or Delta"),
        "pandas frames against the default": (PICKLE, "pickle"),
    }
    for operation, cells in results.items():
        for kind, (pair, peers) in kinds.items():
            taken = geometric_mean(cell[pair[0]]["inside"] for cell in cells.values())
            ratio, whole = (_mean(cells, figure, *pair) for figure in ("inside", "wall"))
            figure = Figure(
                f"IO manager, {operation}, {kind} (mean of {len(cells)})",
                duration(taken),
                f"{peers}: {duration(taken * ratio)}",
                f"{ratio:.2f}x ({whole:.2f}x with Dagster's own time)",
            )
            if pair != PICKLE:
                target = TARGETS.get(operation, 2)
                figure = figure._replace(target=f"{target}x", met=ratio >= target)
            yield figure
    if written := results.get("first write"):
        size = max(
            cell[ours]["bytes"] / min(cell[peer]["bytes"] for peer in PEERS)
            for cell in written.values()
            for ours, _ in COMPARISONS.values()
        )
        work = "IO manager, file size over the smallest peer's, at worst"
        yield Figure(work, f"{size:.2f}x", target=f"at most {MOST_BYTES}x", met=size <= MOST_BYTES)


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
