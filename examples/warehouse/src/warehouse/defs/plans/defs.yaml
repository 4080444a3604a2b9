type: lazy_dagster.orchestration.component.PlanComponent
attributes:
  plan: warehouse.plans.extract:plan
  partitions_def: {type: hourly, start_date: "2025-01-01-00:00"}
---
type: lazy_dagster.orchestration.component.PlanComponent
attributes:
  plan: warehouse.plans.daily:plan
  partitions_def: {type: daily, start_date: "2025-01-01"}
---
type: lazy_dagster.orchestration.component.PlanComponent
attributes:
  plan: warehouse.plans.forecast:plan
