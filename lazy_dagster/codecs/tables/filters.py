"""A reader's `where`: as an Arrow expression, and the row groups that it can match."""

from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.tables.physical import SECONDS, convert


def expression(where: Any, schema: pa.Schema) -> pc.Expression:
    """The test of a row of a file with this schema."""
    if not isinstance(where, pc.Expression) and not _is_list_of_tests(where):
        raise CodecError(
            'where is a list of tests, such as [("rate", ">", 1)], or a pyarrow.compute '
            "expression. For SQL, use Registry.sql"
        )
    try:
        test = pq.filters_to_expression(_typed(where, schema))
        schema.empty_table().filter(test)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise CodecError(f"the row filter does not fit the table: {error}") from error
    return test


def tested_columns(test: Any, schema: pa.Schema) -> list[int]:
    """At least the columns that a test reads. It does not list them, but it prints their names."""
    text = str(test)
    return [at for at, name in enumerate(schema.names) if name in text]


def possible_groups(file: pa.NativeFile, test: pc.Expression, tested: list[pa.DataType]) -> Any:
    """The row groups whose statistics do not rule a match out."""
    fragment = ds.ParquetFileFormat().make_fragment(file)
    # Statistics leave NaN out, and only a negation or a search for it can match one.
    finds_nan = any(word in str(test) for word in ("!=", "invert", "nan"))
    if finds_nan and any(pa.types.is_floating(kind) or kind.num_fields for kind in tested):
        return fragment.row_groups
    return fragment.subset(test).row_groups


def _is_list_of_tests(where: Any) -> bool:
    match where:
        case [_, *_]:
            return all(isinstance(each, list | tuple) and each for each in where)
    return False


def _typed(where: Any, schema: pa.Schema) -> Any:
    """A filter whose values are of their column's type, so that JSON can spell a date."""
    match where:
        case [str(name), str(operator), value] if name in schema.names:
            kind = schema.field(name).type
            many = isinstance(value, list | tuple | set)
            values = list(value) if many else [value]
            is_spelt = pa.types.is_temporal(kind) or pa.types.is_decimal(kind)
            if is_spelt and all(isinstance(each, str) for each in values):
                values = list(pa.array(values, pa.string()).cast(kind))
            elif kind == SECONDS and all(isinstance(each, timedelta) for each in values):
                values = list(convert(pa.chunked_array([values]), kind))
            if many and operator == "not in":  # As in SQL, it is not true of a null.
                values.append(None)
            return name, operator, values if many else values[0]
        case [list() | tuple(), *_]:
            return [_typed(each, schema) for each in where]
    return where
