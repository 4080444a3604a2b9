"""Check a table against a Pydantic model, by turning the model's JSON schema into SQL."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

from lazy_dagster.checks.base import Options, Rule
from lazy_dagster.checks.table import Table, constant, one_of
from lazy_dagster.plan import Check, CheckResult
from lazy_dagster.runtime import Context

Schema = dict[str, Any]

_INTEGER = r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?"
# The DuckDB types that hold each JSON type, or each format of text.
_TYPES = {
    "integer": _INTEGER,
    "number": rf"{_INTEGER}|FLOAT|DOUBLE|DECIMAL.*",
    "boolean": "BOOLEAN",
    "string": r"VARCHAR|ENUM.*",
    "array": r".*\]",
    "object": r"(STRUCT|MAP).*|JSON",
    "date": "DATE|TIMESTAMP.*",
    "date-time": "TIMESTAMP.*",
    "time": "TIME( WITH.*|_NS)?",
    "duration": r"INTERVAL|DECIMAL\(28,9\)",
    "uuid": "UUID|VARCHAR",
    "binary": "BLOB",
}
# What a value that breaks each keyword looks like.
_BREACHES = {
    "minimum": "{} < {}",
    "maximum": "{} > {}",
    "exclusiveMinimum": "{} <= {}",
    "exclusiveMaximum": "{} >= {}",
    "minLength": "length({}) < {}",
    "maxLength": "length({}) > {}",
    "minItems": "length({}) < {}",
    "maxItems": "length({}) > {}",
    "multipleOf": "{} % {} <> 0",
    "pattern": "NOT regexp_matches({}, {})",
    "const": "{} <> {}",
}


def matches(model: Any, **options: Unpack[Options]) -> Check:
    """Each row fits a Pydantic model: its columns, their types, which may be missing, and bounds.

    Literals, enums, numeric bounds, lengths and patterns are checked; validators written in Python
    are not, nor is the inside of a nested column. Other columns are allowed unless the model
    forbids extras.
    """
    return _Matches(model.model_json_schema()).named(("matches", model.__name__), options)


@dataclass(frozen=True)
class _Matches(Rule):
    schema: Schema

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        fields = {
            name: list(self._options(field)) for name, field in self.schema["properties"].items()
        }
        required = self.schema.get("required", ())
        faults = [f"column {name!r} is missing" for name in required if name not in table.types]
        if self.schema.get("additionalProperties") is False:
            faults += [f"column {name!r} is extra" for name in table.types if name not in fields]
        breaches: list[tuple[str, str]] = []
        for name in filter(table.types.__contains__, fields):
            column, options = table.column(name), fields[name]
            if not any(option.get("type", "null") == "null" for option in options):
                breaches.append((name, f"{column} IS NULL"))
            if fitting := [option for option in options if _holds(table.types[name], option)]:
                breaches.append((name, _breach(column, fitting)))
            elif table.scalar(f"count({column})"):  # A column with no values has no true type.
                wanted = " or ".join(
                    str(option.get("format", option["type"])) for option in options
                )
                faults.append(f"column {name!r} is {table.types[name]}, not {wanted}")
        if faults or not breaches:
            return CheckResult(not faults, "; ".join(faults))
        counts = table.scalar(f"[{', '.join(f'count_if({broken})' for _, broken in breaches)}]")
        at_fault = list({name: None for (name, _), n in zip(breaches, counts, strict=True) if n})
        if not at_fault:
            return CheckResult(True, count=0)
        clause = " OR ".join(f"({broken})" for _, broken in breaches)
        return table.forbid(f"WHERE {clause}", f"a bad {' or '.join(at_fault)}", at_fault)

    def _options(self, field: Schema) -> Iterator[Schema]:
        """The alternatives of a field, with references followed."""
        if "$ref" in field:
            yield from self._options(self.schema["$defs"][field["$ref"].rpartition("/")[2]])
        elif "anyOf" in field:
            for option in field["anyOf"]:
                yield from self._options(option)
        else:
            yield field


def _holds(column_type: str, option: Schema) -> bool:
    if "type" not in option:
        return True
    pattern = _TYPES.get(option.get("format", "")) or _TYPES.get(option["type"])
    return bool(pattern and re.fullmatch(pattern, column_type))


def _breach(column: str, options: list[Schema]) -> str:
    """The SQL for a value that fits none of the options."""
    conditions = []
    for option in options:
        rules = [(sql, option[keyword]) for keyword, sql in _BREACHES.items() if keyword in option]
        broken = [sql.format(column, constant(bound)) for sql, bound in rules]
        broken += [f"NOT {one_of(column, option['enum'])}"] if "enum" in option else []
        conditions.append(f"({' OR '.join(broken) or 'false'})")
    return " AND ".join(conditions)
