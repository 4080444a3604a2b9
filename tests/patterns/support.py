"""Scripted models, and the evidence that they search."""

from pathlib import Path

from lazy_dagster.patterns import Evidence, Finding
from lazy_dagster.testing.agents import MockAgent, call


def evidence(id, claim="", **fields):
    return Evidence(**{"id": id, "claim": claim or f"claim of {id}", "source": id, **fields})


def says(conclusion, *cites):
    return Finding(conclusion=conclusion, cites=list(cites))


def looks(*ids):
    """A search for these pieces of evidence, or for all."""
    return call("search", ids=list(ids))


def model(*script, library=(), tools=(), **settings):
    """An agent that follows the script and then repeats its last line for ever."""

    def search(ids: list[str]) -> list[Evidence]:
        return [piece for piece in library if piece.id in ids or not ids]

    *first, last = script
    settings = {"max_turns": 8, "output": Finding, **settings}
    forever = last if callable(last) else lambda _: last
    return MockAgent([*first, forever], tools=[search, *tools], **settings)


def told(agent):
    """All that reached the model."""
    return str(agent.requests)


def holds(folder, text):
    """Whether any byte of any file in a folder spells the text."""
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return any(text.encode() in file.read_bytes() for file in files)
