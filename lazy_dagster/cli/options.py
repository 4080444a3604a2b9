"""The arguments and options that several commands share, and the registry that they name."""

from difflib import get_close_matches
from typing import Annotated

from typer import Argument, Option

from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.formats import some
from lazy_dagster.registry import Head, Registry, RegistryError
from lazy_dagster.registry.errors import address

Home = Annotated[
    str | None,
    Option(
        "--registry",
        metavar="PATH",
        help="The registry. By default $LAZY_DAGSTER_HOME, else .lazy_dagster/ in the project.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
PlanName = Annotated[
    str, Argument(help="`module:plan`, `file.py:plan`, or the name of a plan in the workspace.")
]
Key = Annotated[str | None, Argument(help="The key. Leave it out if the plan is unpartitioned.")]
Keys = Annotated[list[str] | None, Option("--key", "-k", metavar="KEY", help="A key. Repeatable.")]
First = Annotated[str | None, Option("--from", metavar="KEY", help="The first key of a range.")]
Last = Annotated[str | None, Option("--to", metavar="KEY", help="The last key, included.")]
Name = Annotated[str, Argument(help="A name in the registry, such as `fx/rates`.")]
Partition = Annotated[str | None, Argument(help="The partition key, if the name has any.")]
Prefix = Annotated[str, Argument(help="Only names with this prefix.", show_default=False)]
Revision = Annotated[int | None, Option(metavar="N", help="An earlier revision.")]


def existing_registry(home: str | None) -> Registry:
    """Open a registry that is already there. Only `run` may create one."""
    try:
        return Registry(home, create=False)
    except RegistryError as error:
        advice = "" if home else " --registry or LAZY_DAGSTER_HOME names another."
        raise CliError(f"{error}{advice}") from None


def require_history(registry: Registry, name: str, partition: str | None) -> None:
    """Refuse a name and partition that never had a value, and say what there is instead."""
    query = "SELECT 1 FROM revisions WHERE name = ? AND partition = ? LIMIT 1"
    if registry.catalog.rows(query, (name, partition or "")):
        return
    found = next((item for item in registry.ls(name) if item.name == name), None)
    if found is None:
        raise CliError(f"Nothing is published as {name!r}.{suggestion(name, registry.names())}")
    if found.last_partition is None:
        raise CliError(f"{name} is unpartitioned: leave out {partition!r}.")
    problem = f"has no partition {partition!r}" if partition else "needs a partition key"
    raise CliError(f"{name} {problem}. Its last is {found.last_partition!r}.")


def find_head(registry: Registry, name: str, partition: str | None, revision: int | None) -> Head:
    """The current head or the given revision."""
    require_history(registry, name, partition)
    if revision is None and not registry.head(name, partition):
        raise CliError(f"{address(name, partition)} was removed. `lazy-dagster history` says when.")
    return registry.revisions.require(registry.catalog, name, partition, revision)


def suggestion(given: str, known: list[str]) -> str:
    """A sentence to end an error with: the nearest name, or else the first few."""
    near = [name for name in known if name.endswith(f"/{given}")] or get_close_matches(given, known)
    if near:
        return f" Did you mean {near[0]!r}?"
    return f" There are: {some(known)}" if known else ""
