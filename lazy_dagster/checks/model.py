"""Check a table against a Pydantic model, by having Pydantic validate each row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Unpack

from pydantic import BaseModel, PydanticUserError, ValidationError

from lazy_dagster.checks.base import Options, Rule
from lazy_dagster.checks.table import Table, offending
from lazy_dagster.plan import Check, CheckResult
from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS
from lazy_dagster.runtime import Context

Schema = dict[str, Any]

_TIMES = ("date", "date-time", "time", "duration")
_COLUMN_FAULTS = {"missing": "missing", "extra_forbidden": "extra"}
# The entries of Pydantic's own schema that decide a verdict and leave no trace in the JSON schema.
_UNSEEN = {
    *("function", "post_init", "strict", "allow_inf_nan", "decimal_places", "max_digits", "now_op"),
    *("tz_constraint", "strip_whitespace", "str_strip_whitespace", "validate_by_name"),
}


def matches(model: Any, **options: Unpack[Options]) -> Check:
    """Pydantic accepts each row as `model`, with all its constraints and validators.

    A missing value is `None`. A column of text does not pass for numbers, booleans or times,
    although Pydantic would parse it, since later steps would get the text.
    """
    is_model = isinstance(model, type) and issubclass(model, BaseModel)
    if not is_model or model.__pydantic_root_model__:
        raise TypeError(f"matches() takes a Pydantic model with a field per column, not {model!r}")
    try:
        schema = model.model_json_schema()
    except PydanticUserError as error:
        raise TypeError(f"matches() cannot check {model.__name__}: {error.message}") from None
    rule = _MatchesClass if _has_unseen_rules(model.__pydantic_core_schema__) else _Matches
    return rule(schema, model).named(("matches", model.__name__), options)


@dataclass(frozen=True)
class _Matches(Rule):
    """Its fingerprint is the model's JSON schema."""

    schema: Schema
    model: type[BaseModel] = field(compare=False)

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        if faults := list(self._column_faults(table)):
            return CheckResult(False, "; ".join(faults))
        count, sample, reasons = 0, list[dict[str, Any]](), dict[str, str]()
        for row in table.rows(self._columns(table)):
            try:
                self.model.model_validate(row)
            except ValidationError as invalid:
                errors = invalid.errors(include_url=False)
                if faults := [
                    f"column {error['loc'][0]!r} is {_COLUMN_FAULTS[error['type']]}"
                    for error in errors
                    if error["type"] in _COLUMN_FAULTS and len(error["loc"]) == 1
                ]:
                    return CheckResult(False, "; ".join(faults))
                for error in errors:
                    reasons.setdefault(str(next(iter(error["loc"]), "row")), error["msg"])
                count += 1
                if count <= MAX_SAMPLE_ROWS:
                    sample.append(row)
        at_fault = sorted(reasons, key=lambda name: [*self._fields, name].index(name))
        problem = f"a bad {' or '.join(at_fault)} ({'; '.join(map(reasons.__getitem__, at_fault))})"
        return offending(count, problem, at_fault, sample)

    @property
    def _fields(self) -> dict[str, Schema]:
        fields: dict[str, Schema] = next(self._options(self.schema))["properties"]
        return fields

    def _columns(self, table: Table) -> list[str]:
        """The model's own columns, if it can take no notice of others."""
        is_plain = self.model.model_config.get("extra") in (None, "ignore")
        is_plain &= not self.model.__pydantic_decorators__.model_validators
        if is_plain and self._fields and self._fields.keys() <= table.types.keys():
            return list(self._fields)
        return list(dict.fromkeys([*table.data, *filter(table.types.__contains__, self._fields)]))

    def _column_faults(self, table: Table) -> Iterator[str]:
        """What Pydantic would not report: text for another type, and columns with no rows."""
        for name in filter(lambda name: table.types.get(name) == "VARCHAR", self._fields):
            options = list(self._options(self._fields[name]))
            if not any(map(_is_text, options)) and name not in {*table.blank, *table.mixed}:
                wanted = " or ".join(str(each.get("format", each["type"])) for each in options)
                yield f"column {name!r} is VARCHAR, not {wanted}"
        if not table.scalar("count(*)"):
            schema = next(self._options(self.schema))
            required = schema.get("required", ())
            yield from (f"column {n!r} is missing" for n in required if n not in table.types)
            if schema.get("additionalProperties") is False:
                yield from (f"column {n!r} is extra" for n in table.data if n not in self._fields)

    def _options(self, field: Schema) -> Iterator[Schema]:
        """The alternatives of a field, with references followed."""
        if "$ref" in field:
            yield from self._options(self.schema["$defs"][field["$ref"].rpartition("/")[2]])
        elif "anyOf" in field:
            for option in field["anyOf"]:
                yield from self._options(option)
        else:
            yield field


@dataclass(frozen=True)
class _MatchesClass(_Matches):
    """The class is in its fingerprint too, so that an edit to a validator checks again."""

    model: type[BaseModel] = field()


def _is_text(option: Schema) -> bool:
    return option.get("type", "string") == "string" and option.get("format") not in _TIMES


def _has_unseen_rules(core: Any) -> bool:
    """Whether a part of Pydantic's own schema holds a rule that the JSON schema does not show."""
    if isinstance(core, list | tuple):
        return any(map(_has_unseen_rules, core))
    if not isinstance(core, dict):
        return False
    is_time = core.get("type") in ("date", "datetime", "time", "timedelta")
    if core.keys() & _UNSEEN or (is_time and core.keys() & {"ge", "gt", "le", "lt"}):
        return True
    inner = [each for key, each in core.items() if key not in ("serialization", "default")]
    if isinstance(fields := core.get("fields"), dict):  # Their names are the user's.
        inner = list(fields.values())
    return _has_unseen_rules(inner)
