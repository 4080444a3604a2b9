"""Values as a model sees them: small ones as text, tables and large ones by name."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from lazy_dagster.agents.errors import ToolError
from lazy_dagster.codecs import ArtifactRef, is_table_type
from lazy_dagster.registry import Registry

MAX_DEPTH = 50
_ROWS_IN_A_PART = 10_000


@dataclass
class Handles:
    """The artifacts that one agent was handed, by the names it knows them under.

    No text that it is shown is much longer than `chars`.
    """

    registry: Registry
    chars: int
    refs: dict[str, ArtifactRef[Any]] = field(default_factory=dict)

    @property
    def tables(self) -> dict[str, ArtifactRef[Any]]:
        """The handles that are tables."""
        return {name: ref for name, ref in self.refs.items() if ref.is_table}

    def find(self, name: str, *, table: bool) -> ArtifactRef[Any]:
        """The table or text that the model names. Only given names work, never a hash."""
        known = {name: ref for name, ref in self.refs.items() if ref.is_table == table}
        if name not in known:
            kind = "table" if table else "text"
            raise ToolError(f"There is no {kind} {name!r}. You have: {', '.join(known) or 'none'}.")
        return known[name]

    def prompt(self, task: Any, handed: Mapping[str, Any]) -> str:
        """The first user message: the task and the named values."""
        # A step's previous value may also be one that `inputs=` names.
        twice = isinstance(task, ArtifactRef) and any(
            task == ref for ref in handed.values() if isinstance(ref, ArtifactRef)
        )
        parts = [] if task is None or twice else [self.show(task, "input")[0]]
        parts += [f"<{name}>\n{self.show(v, name)[0]}\n</{name}>" for name, v in handed.items()]
        return "\n\n".join(parts).strip() or "Begin."

    def show(self, value: Any, name: str) -> tuple[str, ArtifactRef[str] | None]:
        """`value` as bounded text, and the whole text as an artifact if it had to be cut."""
        plain = self._plain(value, name, 0)
        if isinstance(plain, str):
            text = plain
        else:
            text = to_json(plain, bytes_mode="base64", fallback=_number).decode()
        if len(text) <= self.chars:
            return text, None
        whole = self.registry.put(text)
        note = f"[Cut at {self.chars:,} of {len(text):,} characters. The whole is the text "
        return f"{text[: self.chars]}\n{note}`{self._name(whole, name)}`.]", whole

    def contents(self, name: str) -> Iterator[str]:
        """All that a handle holds, uncut. A table comes in parts, as tab-separated lines."""
        from lazy_dagster.registry.query.session import plain_rows

        ref = self.refs[name]
        if not ref.is_table:
            yield self.registry.get(ref)
            return
        table = plain_rows(self.registry, ref).project("columns(*)::varchar")
        yield "\t".join(table.columns)
        for part in table.to_arrow_reader(_ROWS_IN_A_PART):
            rows = zip(*(column.fill_null("").to_pylist() for column in part.columns), strict=True)
            yield "\n".join(map("\t".join, rows))

    def _plain(self, value: Any, name: str, depth: int) -> Any:
        """`value` with each table in it replaced by its name and summary."""
        if isinstance(value, str):
            # A lone surrogate, as in an undecodable file name, cannot be sent.
            return value.encode(errors="replace").decode()
        if value is None or isinstance(value, int | float):
            return value
        if depth > MAX_DEPTH:
            raise ValueError(f"{name} is nested over {MAX_DEPTH} deep. Hand the agent less.")
        if is_table_type(type(value)):
            value = self.registry.put(value)
        if isinstance(value, ArtifactRef):
            if not value.is_table:
                return self._plain(self.registry.get(value), name, depth + 1)
            return f"Table `{self._name(value, name)}`. {self.registry.summary(value).text()}"
        if isinstance(value, BaseModel):
            fields = type(value).model_fields
            value = {k: v for k, v in value if k not in fields or not fields[k].exclude}
        elif dataclasses.is_dataclass(value):
            value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return {key: self._plain(item, str(key), depth + 1) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            value = sorted(value, key=repr)  # This gives the same prompt in every process.
        if isinstance(value, list | tuple):
            return [self._plain(item, name, depth + 1) for item in value]
        return value

    def _name(self, ref: ArtifactRef[Any], label: str) -> str:
        # The prefix keeps a name such as `order` from being a keyword of SQL.
        stem = ("t_" if ref.is_table else "") + re.sub(r"[^a-z0-9_]", "_", label.lower())[:40]
        names = (stem if n == 1 else f"{stem}_{n}" for n in count(1))
        return next(name for name in names if self.refs.setdefault(name, ref) == ref)


def _number(value: Any) -> Any:
    """NumPy's scalars and arrays, which tools often return. Other objects are not guessed at."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be shown to a model; use text or plain data")
