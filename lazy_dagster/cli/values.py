"""Values typed on the command line, or named there as `@file`."""

import json
import re
import sys
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from lazy_dagster.cli.errors import CliError
from lazy_dagster.registry import Registry

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read(given: str) -> bytes:
    """The argument itself, or the content of `@file`, or of standard input for `@-`."""
    if not given.startswith("@"):
        return given.encode()
    return sys.stdin.buffer.read() if given == "@-" else Path(given[1:]).read_bytes()


def parse_json(option: str, source: bytes) -> Any:
    """Parse JSON, refusing a number that would silently become another."""

    def exact(number: str) -> float:
        if Decimal(repr(float(number))) != Decimal(number):
            raise CliError(f"{option}: {number} has more digits than a float. Put it in quotes.")
        return float(number)

    try:
        return json.loads(source, parse_float=exact)
    except ValueError as error:
        problem = f"{option} is not JSON ({error}). Text goes in double quotes."
    raise CliError(problem)


def blank_form(schema: Mapping[str, Any]) -> str:
    """JSON with blanks, such as `{"entry": <integer>}`. It is refused until they are filled in."""

    def blank(part: Any, inside: tuple[str, ...]) -> str:
        if not isinstance(part, Mapping) or part.get("$ref") in inside:
            return "<JSON>"
        if ref := part.get("$ref"):
            return blank(schema.get("$defs", {}).get(ref.rpartition("/")[2]), (*inside, ref))
        if fields := part.get("properties"):
            needed = [name for name in fields if name in (part.get("required") or fields)]
            pairs = (f"{json.dumps(name)}: {blank(fields[name], inside)}" for name in needed)
            return f"{{{', '.join(pairs)}}}"
        if "items" in part:
            return f"[{blank(part['items'], inside)}]"
        if "anyOf" in part:
            return " or ".join(blank(each, inside) for each in part["anyOf"])
        choices = " or ".join(map(json.dumps, part.get("enum", ())))
        return f"<{choices or part.get('format') or part.get('type', 'JSON')}>"

    return blank(schema, ())


def parse_input(option: str, given: str, type_: Any, registry: Registry) -> Any:
    """A plan's input: a table from parquet, a scalar as it is typed, anything else from JSON."""
    from pydantic import TypeAdapter, ValidationError

    from lazy_dagster.codecs import is_table_type
    from lazy_dagster.plan.compat import type_name

    if is_table_type(type_):
        from pyarrow.parquet import read_table

        # The types of a CSV's columns would be a guess, and a wrong guess changes amounts.
        if not given.endswith(".parquet"):
            raise CliError(f"{option} is a table. Give it as @file.parquet.")
        return registry.get(registry.put(read_table(given.removeprefix("@"))), as_=type_)
    if type_ is Path:
        return Path(given.removeprefix("@"))
    source = read(given)
    if type_ in (bytes, str):
        return source if type_ is bytes else source.decode()
    try:
        if not source.lstrip().startswith((b"{", b"[", b'"')) and type_ is not Any:
            return TypeAdapter(type_).validate_python(source.decode().strip())
        parse_json(option, source)
        return TypeAdapter(type_).validate_json(source)
    except ValidationError as error:
        found = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()]
    faults = [f"{field}: {message}" if field else message for field, message in found]
    raise CliError(f"{option} does not fit {type_name(type_)}: {'; '.join(faults[:10])}.")


def parse_duration(option: str, given: str) -> timedelta:
    """`90s`, `15m`, `12h`, `30d` or `2w`."""
    if not (found := re.fullmatch(r"(\d{1,6})([smhdw])", given)):
        raise CliError(f"{option} takes a number and a unit, as in 90s, 12h or 30d: not {given!r}.")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})
