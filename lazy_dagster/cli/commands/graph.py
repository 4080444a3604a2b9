"""`graph`: a plan as Mermaid."""

from lazy_dagster.cli.options import PlanName
from lazy_dagster.cli.targets import find
from lazy_dagster.plan.mermaid import mermaid


def graph(plan: PlanName) -> None:
    """Print a plan as a Mermaid flowchart."""
    print(mermaid(find(plan).plan.wiring))
