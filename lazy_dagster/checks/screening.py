"""Find the rows that a Pydantic model rejects a column at a time, which is far faster."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, ValidationError, core_schema

from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS

Schema = dict[str, Any]

BOUNDS = {"ge", "gt", "le", "lt"}
_ROWS_AT_ONCE = 8192
# With any of these in a model's schema, a verdict may rest on more than one cell.
_WHOLE_ROW = ("function", "post_init", "custom_init", "validate_default")
# The entries of a field's schema under which whatever lies between two valid values is valid.
_RANGE = {*BOUNDS, "min_length", "max_length", "allow_inf_nan", "tz_constraint", "strict"}
_RANGE |= {"type", "metadata", "microseconds_precision"}
# For each type of field, the Arrow types whose values it takes in their own order.
_NUMBERS = ("int", "uint", "double", "decimal")
_ORDERED = {
    "int": ("int", "uint"),
    "float": _NUMBERS,
    "decimal": _NUMBERS,
    "date": ("date",),
    "datetime": ("timestamp",),
    "str": ("string", "large_string"),
}


def parts(core: Any) -> Iterator[Schema]:
    """A piece of Pydantic's own schema, and all the pieces in it."""
    if isinstance(core, dict):
        yield core
        inner = [each for key, each in core.items() if key not in ("serialization", "default")]
        fields = core.get("fields")  # Their names are the user's.
        core = list(fields.values()) if isinstance(fields, dict) else inner
    if isinstance(core, list | tuple):
        for each in core:
            yield from parts(each)


class _Field:
    """One field's own validator, applied to a column."""

    def __init__(self, column: str, schema: Schema, shared: list[Any], config: Any) -> None:
        self.column = column
        many = core_schema.definitions_schema(core_schema.list_schema(schema), shared)
        self._validator = SchemaValidator(many, config)
        while schema["type"] in ("default", "nullable"):
            schema = schema["schema"]
        self._schema = schema
        if schema["type"] == "str" and config.get("str_strip_whitespace"):
            self._schema = {"strip_whitespace": True} | schema

    def rejects(self, column: Any) -> Any:
        """For each cell, whether the field refuses it."""
        import numpy as np

        if self._is_range(getattr(column, "type", None)) and not self._refused(_extremes(column)):
            return False
        try:
            distinct = column.dictionary_encode("encode")
        except (AttributeError, NotImplementedError):  # Mixed cells, lists and structs have none.
            return np.isin(np.arange(len(column)), self._refused(column))
        return np.isin(distinct.indices, self._refused(distinct.dictionary))

    def _refused(self, values: Any) -> list[Any]:
        try:
            self._validator.validate_python(_cells(self.column, values))
        except ValidationError as invalid:
            return [error["loc"][0] for error in invalid.errors(include_url=False)]
        return []

    def _is_range(self, kind: Any) -> bool:
        """Whether every value of a column of this type is valid if its extremes are."""
        schema, others = self._schema, self._schema.keys() - _RANGE
        if getattr(kind, "tz", None) not in (None, "UTC") and schema.keys() & BOUNDS:
            return False  # A bound with no zone goes by the clock, which can be set back.
        places = schema.get("decimal_places", -1)
        if 0 <= getattr(kind, "scale", -1) <= places < schema.get("max_digits", 99):
            others -= {"decimal_places", "max_digits"}  # Only digits before the point can fail.
        return not others and str(kind).startswith(_ORDERED.get(schema["type"], ()))


def screen(fields: list[_Field], batch: Mapping[str, Any]) -> tuple[Iterator[dict[str, Any]], int]:
    """The rows of one of `Table.batches` that the model has to see, and how many others are bad.

    They are the first, which shows a missing column, and the first bad ones of each column.
    """
    import numpy as np

    chosen = np.full(len(next(iter(batch.values()), ())), not fields)
    bad = np.zeros_like(chosen)
    chosen[:1] = True
    for field in fields:
        places = np.flatnonzero(field.rejects(batch[field.column]))
        bad[places] = chosen[places[:MAX_SAMPLE_ROWS]] = True
    return _rows(batch, np.flatnonzero(chosen)), int((bad & ~chosen).sum())


def separate_fields(model: type[BaseModel], columns: Sequence[str]) -> list[_Field]:
    """The fields that have a column, or none at all if the model has to see whole rows."""
    whole: Any = model.__pydantic_core_schema__
    shared = whole.get("definitions", [])
    core = whole["schema"] if shared else whole
    if (
        any(part.get(key) for part in parts(whole) for key in _WHOLE_ROW)
        or model.model_validate.__code__ is not BaseModel.model_validate.__code__
        or core["type"] != "model"
        or any(key.startswith("extras_") for key in core["schema"])
        or core["config"].get("validate_by_alias") is False
    ):
        return []
    found = []
    for name, field in core["schema"]["fields"].items():
        if (column := field.get("validation_alias", name)) in columns:
            found.append(_Field(column, field["schema"], shared, core["config"]))
        elif column != name:  # Pydantic knows where else to look.
            return []
    return found


def _extremes(column: Any) -> Any:
    """The least and the greatest value, of text by its length, and a missing one if any is."""
    import pyarrow as pa
    import pyarrow.compute as pc

    sizes = pc.utf8_length(column) if "string" in str(column.type) else column
    ends = [column.filter(pc.equal(sizes, end))[:1] for end in pc.min_max(sizes).values()]
    return pa.concat_arrays([*ends, pa.nulls(min(column.null_count, 1), column.type)])


def _rows(batch: Mapping[str, Any], places: Any) -> Iterator[dict[str, Any]]:
    for start in range(0, len(places), _ROWS_AT_ONCE):
        some = places[start : start + _ROWS_AT_ONCE]
        columns = (_cells(name, column.take(some)) for name, column in batch.items())
        yield from (dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True))


def _cells(name: str, column: Any) -> Any:
    from lazy_dagster.codecs.tables.physical import python_values

    if not hasattr(column, "type"):  # A frame's mixed cells are Python's already.
        return column.tolist()
    maps = "strict" if column.type.num_fields else None  # Without it, Arrow is faster.
    return python_values(name, column, maps_as_pydicts=maps)
