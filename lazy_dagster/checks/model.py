"""Check a table against a Pydantic model, with Pydantic's own verdict on each row."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Unpack

from pydantic import BaseModel, PydanticUserError, ValidationError

from lazy_dagster.checks.base import Options, Rule
from lazy_dagster.checks.screening import BOUNDS, parts, screen, separate_fields
from lazy_dagster.checks.table import Table, offending
from lazy_dagster.plan import Check, CheckResult
from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS
from lazy_dagster.runtime import Context

_COLUMN_FAULTS = {"missing": "missing", "extra_forbidden": "extra"}
# The entries of Pydantic's own schema that decide a verdict and leave no trace in the JSON schema.
_UNSEEN = {
    *("function", "post_init", "strict", "allow_inf_nan", "decimal_places", "max_digits", "now_op"),
    *("tz_constraint", "strip_whitespace", "str_strip_whitespace", "validate_by_name"),
}


def matches(model: Any, **options: Unpack[Options]) -> Check:
    """Pydantic accepts each row as `model`, with all its constraints and validators.

    A missing value is `None`. As in Pydantic, text that spells a number, a boolean or a time
    passes for one, unless the field or the model is strict.
    """
    is_model = isinstance(model, type) and issubclass(model, BaseModel)
    if not is_model or model.__pydantic_root_model__:
        raise TypeError(f"matches() takes a Pydantic model with a field per column, not {model!r}")
    try:
        schema = model.model_json_schema()
    except PydanticUserError as error:
        raise TypeError(f"matches() cannot check {model.__name__}: {error.message}") from None
    rule = _MatchesClass if _has_unseen_rules(model) else _Matches
    return rule(schema, model).named(("matches", model.__name__), options)


@dataclass(frozen=True)
class _Matches(Rule):
    """Its fingerprint is the model's JSON schema."""

    schema: dict[str, Any]
    model: type[BaseModel] = field(compare=False)

    def judge(self, table: Table, ctx: Context) -> CheckResult:
        columns = self._columns(table)
        if not table.scalar("count(*)"):  # It still needs its columns, which a blank row shows.
            with suppress(Exception):  # A validator need not be ready for a row that we made up.
                if faults := _column_faults(self._errors(dict.fromkeys(columns))):
                    return CheckResult(False, faults)
        count, sample, reasons = 0, list[dict[str, Any]](), dict[str, str]()
        fields = separate_fields(self.model, columns)
        for batch in table.batches(columns):
            rows, more_bad = screen(fields, batch)
            count += more_bad
            for row in rows:
                if not (errors := self._errors(row)):
                    continue
                if faults := _column_faults(errors):
                    return CheckResult(False, faults)
                for error in errors:
                    reasons.setdefault(str(next(iter(error["loc"]), "row")), error["msg"])
                count += 1
                if len(sample) < MAX_SAMPLE_ROWS:
                    sample.append(row)
        at_fault = sorted(reasons, key=lambda name: [*self.model.model_fields, name].index(name))
        problem = f"a bad {' or '.join(at_fault)} ({'; '.join(map(reasons.__getitem__, at_fault))})"
        return offending(count, problem, at_fault, sample)

    def _errors(self, row: dict[str, Any]) -> list[Any]:
        try:
            self.model.model_validate(row)
        except ValidationError as invalid:
            return invalid.errors(include_url=False)
        return []

    def _columns(self, table: Table) -> list[str]:
        """The model's own columns, if it can take no notice of others."""
        fields = self.model.model_fields
        own = [name for name in table.types if name in fields]
        is_plain = self.model.model_config.get("extra") in (None, "ignore")
        is_plain &= not self.model.__pydantic_decorators__.model_validators
        is_plain &= not any(each.validation_alias for each in fields.values())
        return own if is_plain and own else list(dict.fromkeys([*table.data, *own]))


@dataclass(frozen=True)
class _MatchesClass(_Matches):
    """The class is in its fingerprint too, so that an edit to a validator checks again."""

    model: type[BaseModel] = field()


def _column_faults(errors: list[Any]) -> str:
    return "; ".join(
        f"column {error['loc'][0]!r} is {_COLUMN_FAULTS[error['type']]}"
        for error in errors
        if error["type"] in _COLUMN_FAULTS and len(error["loc"]) == 1
    )


def _has_unseen_rules(model: type[BaseModel]) -> bool:
    """Whether Pydantic's own schema holds a rule that the JSON schema does not show."""
    times = ("date", "datetime", "time", "timedelta")
    return any(
        part.keys() & _UNSEEN or (part.get("type") in times and part.keys() & BOUNDS)
        for part in parts(model.__pydantic_core_schema__)
    )
