"""`init`: a small working project."""

import json
import re
import shlex
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from typing import Annotated

from typer import Argument

from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.output import say, text

# The suffix keeps linters, test runners and packagers from taking the files for their own.
_STARTER, _SUFFIX = Path(__file__).parents[1] / "starter", ".tmpl"


def init(
    folder: Annotated[Path, Argument(metavar="DIR", file_okay=False, help="Where to write it.")],
) -> None:
    """Write a small working project: a plan, its test and a Dagster code location.

    If any of its files exists, nothing is written.
    """
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") or "plans"
    fields = {"name": name, "requirement": json.dumps(_requirement())}
    files = {}
    for source in sorted(_STARTER.rglob(f"*{_SUFFIX}")):
        path = str(source.relative_to(_STARTER)).removesuffix(_SUFFIX).replace("dot_", ".")
        files[folder / path] = source
    if taken := [str(file) for file in files if file.exists() or file.is_symlink()]:
        raise CliError(f"Nothing was written, because it would replace {', '.join(taken)}.")
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    for file, source in files.items():
        with file.open("x", encoding="utf-8") as sink:
            sink.write(Template(source.read_text(encoding="utf-8")).substitute(fields))
        say(text("wrote", "dim"), str(file))
    say()
    say("Try it:")
    for command in (
        shlex.join(["cd", str(folder)]),
        "lazy-dagster run sales --from 2025-01-01 --to 2025-01-31",
        "lazy-dagster status sales 2025-01-15",
        'lazy-dagster sql "from sales.totals"',
    ):
        say(text(f"  {command}", "bold"))


def _requirement() -> str:
    """The project depends on this package from wherever it was installed: a URL, or an index."""
    installed = distribution("lazy-dagster")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"lazy-dagster @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"lazy-dagster @ {origin['url']}" if origin else f"lazy-dagster>={installed.version}"
