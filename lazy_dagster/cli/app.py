"""The list of commands, and the entry point that imports only the one it is asked for."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lazy_dagster._extras import extras_deferred
from lazy_dagster.cli.errors import report
from lazy_dagster.cli.workspace import load_env_file
from lazy_dagster.registry.secrets import mask_secrets

# Under each heading of the help: the modules in `commands/`, and the commands that each holds.
COMMANDS = {
    "Plans": {
        "init": ["init"],
        "run": ["run"],
        "status": ["status"],
        "why": ["why", "graph"],
        "stale": ["stale"],
        "restate": ["restate"],
        "replay": ["replay"],
        "check": ["check"],
        "transcript": ["transcript"],
    },
    "Decisions": {
        "pending": ["pending"],
        "decide": ["approve", "reject", "reopen", "settle", "release"],
    },
    "Data": {
        "browse": ["ls", "show"],
        "query": ["sql", "snapshot"],
        "revisions": ["history", "diff", "lineage"],
    },
    "Upkeep": {
        "heads": ["rollback", "rm", "pin", "unpin"],
        "upkeep": ["du", "gc", "verify", "backup", "copy", "new-key", "rotate-key"],
    },
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, by default with `sys.argv`, and exit."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = arguments[0] if arguments else ""
    try:
        load_env_file()
        with nullcontext() if command in ("run", "restate") else extras_deferred():
            _app(command)(arguments, prog_name="lazy-dagster")
    except Exception as error:
        report(error)
        sys.exit(1)


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:  # It may quote an argument, such as a registry's URL.
            error.message = mask_secrets(error.message)
            raise


def _app(wanted: str) -> typer.Typer:
    app = typer.Typer(
        cls=_Commands, no_args_is_help=True, add_completion=False, rich_markup_mode="markdown"
    )
    app.callback(invoke_without_command=True)(_root)
    entries = {
        name: (heading, module)
        for heading, modules in COMMANDS.items()
        for module, names in modules.items()
        for name in names
    }
    for name in [wanted] if wanted in entries else entries:
        heading, module = entries[name]
        functions = vars(import_module(f"lazy_dagster.cli.commands.{module}"))
        app.command(name, rich_help_panel=heading)(functions[name.replace("-", "_")])
    return app


def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run typed, resumable plans, answer what they wait for, and query what they made."""
    if version:
        from importlib import metadata

        print(f"lazy-dagster {metadata.version('lazy-dagster')}")
        raise typer.Exit
