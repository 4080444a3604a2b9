"""`transcript`: what an agent was told, said and did."""

from typing import Annotated

from rich.markdown import Markdown
from typer import Argument

from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import Home, Json, Key, existing_registry, suggestion
from lazy_dagster.cli.output import data_lines, out, print_json_data, say, text
from lazy_dagster.registry.errors import address


def transcript(
    step: Annotated[str, Argument(metavar="PLAN/STEP", help="An agent's step: `fx/explain`.")],
    key: Key = None,
    json: Json = False,
    home: Home = None,
) -> None:
    """Print an agent's conversation, tool calls and cost."""
    from lazy_dagster.agents import transcripts

    plan, _, name = step.partition("/")
    registry = existing_registry(home)
    found = transcripts(registry, plan, name, key) if name else {}
    if not found:
        heads = [item for item in registry.ls() if "/transcript" in item.name]
        agents = {item.name.partition("/transcript")[0]: item.last_partition for item in heads}
        last = agents.get(step)
        advice = f" Its last key is {last!r}." if last else suggestion(step, list(agents))
        raise CliError(f"{address(step, key)} has no transcript.{advice}")
    if json:
        print_json_data({head: record.model_dump(mode="json") for head, record in found.items()})
        return
    for head, record in found.items():
        say(text(address(head, key), "bold"))
        source = data_lines(record.markdown())
        if out.is_terminal:
            out.print(Markdown(source.plain, code_theme="ansi_dark"))
        else:
            say(source)
