"""The registry as a Dagster resource."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dagster as dg
from pydantic import ConfigDict, field_validator

from lazy_dagster.registry import Registry
from lazy_dagster.registry.backends.location import absolute
from lazy_dagster.registry.backends.postgres.url import parse

REGISTRY_KEY = "registry"


def checked_location(location: Any) -> Any:
    """Refuse a connection string before Dagster stores it, or Pydantic quotes it in an error."""
    is_text = isinstance(location, str | os.PathLike) and not isinstance(location, dg.EnvVar)
    if is_text and "://" in (text := absolute(location)):
        parse(text)  # It refuses a password.
    return location


class RegistryResource(dg.ConfigurableResource[Registry]):
    """Gives ops and sensors an open `Registry`. Plans look for it under the key "registry".

    Dagster stores and shows a resource's config, so this holds no secret: the encryption key comes
    from `$LAZY_DAGSTER_KEY`.
    """

    model_config = ConfigDict(extra="forbid")  # Or a misspelt `location` opens the default one.
    location: str | None = None
    _check = field_validator("location", mode="before")(checked_location)

    def create_resource(self, context: dg.InitResourceContext) -> Registry:
        return Registry(self.location)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Registry]:
        with self.create_resource(context) as registry:
            yield registry


RegistryLike = Registry | RegistryResource | str | os.PathLike[str] | None
_SHARED: dict[str, RegistryResource | dg.ResourceDefinition] = {}


def registry_resource(registry: RegistryLike = None) -> RegistryResource | dg.ResourceDefinition:
    """The resource for a registry or a location.

    Equal arguments give the very same object, which is what `Definitions.merge` asks of two
    resources with one key.
    """
    if isinstance(registry, RegistryResource):
        return registry
    if isinstance(registry, Registry):
        arguments = registry.arguments
    else:
        arguments = {"location": registry and checked_location(os.fspath(registry))}

    # A key or a URL may be secret, so it stays in the code that every process loads anyway.
    @dg.resource(description="The lazy_dagster registry.")
    def opened() -> Iterator[Registry]:
        with Registry(**arguments) as registry:
            yield registry

    is_folder = arguments.keys() == {"location"} and "://" not in (arguments["location"] or "")
    resource = RegistryResource(**arguments) if is_folder else opened
    return _SHARED.setdefault(repr(arguments), resource)


def with_dependencies(
    offered: Mapping[str, dg.ResourceDefinition], names: Iterable[str]
) -> dict[str, dg.ResourceDefinition]:
    """These resources, and all that they need."""
    todo, chosen = list(names), {}
    while todo:
        if (name := todo.pop()) not in chosen:
            chosen[name] = offered[name]
            todo.extend(offered[name].required_resource_keys)
    return chosen
