# The demo's Dagster instance. `make demo` and `make dev` copy this file to .demo/dagster.
telemetry:
  enabled: false

# The UI does not open with a sign-up form.
nux:
  enabled: false

event_log_storage:
  module: lazy_dagster.orchestration.event_log
  class: FastSqliteEventLogStorage
