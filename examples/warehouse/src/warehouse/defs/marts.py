"""Ordinary dagster-dbt assets, which know nothing of the plans before and after them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
from dagster_dbt import DbtCliResource, DbtProject, dbt_assets

project = DbtProject(Path(__file__).parents[3] / "dbt")
project.prepare_if_dev()


@dbt_assets(manifest=project.manifest_path)
def marts(context: dg.AssetExecutionContext, dbt: DbtCliResource) -> Iterator[Any]:
    yield from dbt.cli(["build"], context=context).stream()


@dg.definitions
def defs() -> dg.Definitions:
    return dg.Definitions(assets=[marts], resources={"dbt": DbtCliResource(project)})
