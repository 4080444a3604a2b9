"""Every feature through Python, the command and Dagster, at its usual size and at ten times that.

    python -m benchmarks.scaling [--quick] [--times N] [--ways WAY ...] [WORD ...]

Ten times the work should take no more than ten times the CPU time. Words choose features by title.
"""

import gc
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Figure, command_line, duration, print_summary, table
from benchmarks.scaling_features import FEATURES
from benchmarks.scaling_ways import WAYS, NoSuchWay, Way

LIMIT = 15
NOTES = f"""\
CPU time at the usual size, at ten times it, and the ratio. Up to {LIMIT}x counts as linear: caches,
indexes and noise take the rest. Process start is left out. Dagster's runs are in process, on a real
instance with our event log, and include building the definitions. A blank: no such way in.
Each turn of an agent sends the whole conversation, so that work itself grows with the square."""


def seconds(feature: Callable[[Way, int], None], way: type[Way], size: int) -> float:
    """The CPU time of one feature, in a new registry."""
    with tempfile.TemporaryDirectory() as scratch, closing(way(Path(scratch))) as opened:
        feature(opened, size)
        return opened.seconds


def main() -> None:
    parser = command_line(__doc__, "through Python alone")
    parser.add_argument("--times", type=int, default=1, help="multiply the usual sizes")
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    parser.add_argument("words", nargs="*", metavar="WORD")
    options = parser.parse_args()
    ways = options.ways or (["Python"] if options.quick else list(WAYS))
    gc.freeze()  # Or a full collection of Dagster's modules lands on some small case.
    rows, growth = [], {}
    for title, (usual, feature) in FEATURES.items():
        if options.words and not any(word in title for word in options.words):
            continue
        size = usual * options.times
        rows.append([title := title.format(f"{size:,}")])
        for way in ways:
            try:
                seconds(feature, WAYS[way], 2)  # For its imports.
            except NoSuchWay:
                rows[-1].append("")
                continue
            small, large = (seconds(feature, WAYS[way], n) for n in (size, 10 * size))
            growth[f"{title}, {way}"] = large / small
            rows[-1].append(f"{duration(small)}, {duration(large)}, {large / small:.1f}x")
        print(*rows[-1], sep=" | ", file=sys.stderr)
    print(table(["Feature at its usual size", *ways], rows), NOTES, sep="\n\n")
    worst = max(growth, key=growth.__getitem__)
    work, ratio = f"Ten times the work, worst of {len(growth)} cases ({worst})", growth[worst]
    print_summary([Figure(work, f"{ratio:.1f}x", target=f"under {LIMIT}x", met=ratio < LIMIT)])


if __name__ == "__main__":
    main()
