"""Putting a name into SQL text so that it stays a name."""

from lazy_dagster.codecs.tables.sql_types import identifier as identifier
