"""The registry as the IO manager of ordinary assets and ops."""

from lazy_dagster.orchestration.io_manager.errors import PartitionError
from lazy_dagster.orchestration.io_manager.manager import (
    OP_OUTPUTS,
    RegistryIOManager,
    registry_io_manager,
    stores_in,
)

__all__ = ["OP_OUTPUTS", "PartitionError", "RegistryIOManager", "registry_io_manager", "stores_in"]
