"""Spending limits. A call first reserves the most it can cost, so none exceeds a limit."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lazy_dagster.agents.conversation import Json
from lazy_dagster.agents.errors import AgentError
from lazy_dagster.agents.model import Model, most_input, priced, time_left
from lazy_dagster.journal import costs
from lazy_dagster.journal.costs import Account, Hold
from lazy_dagster.journal.tables import Source
from lazy_dagster.runtime import Context, Cost, PlanPaused, Poll


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Dollars that one key of the plan, and one backfill, may spend on models.

    All spending counts: other agents', and for a key that of earlier passes. A call that could
    pass a limit pauses the step instead. Raise the limit and resume; finished turns are kept.
    """

    per_key: float | None = None
    per_backfill: float | None = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.per_key, self.per_backfill) if limit is not None]
        if not limits or not all(limit >= 0 for limit in limits):
            raise ValueError("Give a Budget per_key= or per_backfill=, in dollars, not negative.")


@dataclass(frozen=True)
class CostReserver:
    """Reserves the cost of one call to `model` under every budget that applies to it."""

    ctx: Context
    budgets: Sequence[Budget]
    model: Model
    deadline: float | None

    @contextmanager
    def hold(self, body: Json) -> Iterator[None]:
        """Reserve the call's cost while it runs. Record its real cost before leaving the block."""
        if not self.budgets:
            yield
            return
        id_ = f"hold/{uuid.uuid4().hex}"
        # The lock shows others that this process is alive.
        with self.ctx.registry.catalog.lock(id_):
            self.reserve(id_, body, queued=False)
            try:
                yield
            finally:
                costs.release(self.ctx.registry, id_)

    def reserve(self, id_: str, body: Json, *, queued: bool) -> None:
        """Reserve the most that `body` can cost. A `queued` hold outlives this process."""
        if not self.budgets:
            return
        # Writing to the cache is usually the most expensive input.
        tokens = most_input(body)
        max_cost = max(
            self._usd(Cost(output_tokens=body["max_tokens"], **{way: tokens}), batch=queued)
            for way in ("input_tokens", "cache_write_tokens")
        )
        ctx = self.ctx
        hold = Hold(id_, ctx.plan, ctx.key, ctx.batch, max_cost, queued)

        def fits(db: Source) -> bool:
            return all(self._fits(max_cost, *limit) for limit in self._limits(db))

        while not costs.hold(ctx.registry, hold, fits):
            # Running calls usually cost far less than they reserve, so wait for them.
            time_left(self.deadline)
            time.sleep(0.05)

    def _limits(self, db: Source) -> Iterator[tuple[str, float, Account]]:
        ctx = self.ctx
        for budget in self.budgets:
            if budget.per_key is not None:
                yield "per_key", budget.per_key, costs.account(db, plan=ctx.plan, key=ctx.key)
            if budget.per_backfill is not None and ctx.batch:
                yield "per_backfill", budget.per_backfill, costs.account(db, batch=ctx.batch)

    def _fits(self, max_cost: float, name: str, limit: float, account: Account) -> bool:
        """Whether the call fits now; raises a pause if no running call can make room."""
        # Tokens of an unknown price are not free: they count at this model's price.
        spent = sum(self._usd(cost) if cost.usd is None else cost.usd for cost in account.spent)
        calls = [hold for hold in account.holds if not hold.queued]
        running = [hold for hold in calls if self.ctx.registry.catalog.is_locked(hold.id)]
        # A call whose process was killed may have been billed in full.
        spent += sum(hold.usd for hold in calls if hold not in running)
        if spent + max_cost > limit:
            raise PlanPaused(
                f"The next call to {self.model.name} could cost ${max_cost:.4f}, and ${spent:.4f} "
                f"of Budget({name}={limit:g}) is spent. Raise the budget, then resume."
            )
        spent += sum(hold.usd for hold in account.holds if hold.queued)
        if spent + max_cost > limit:
            raise PlanPaused(
                f"What is left of Budget({name}={limit:g}) is set aside for a Message Batch.",
                until=Poll(300),
            )
        return spent + sum(hold.usd for hold in running) + max_cost <= limit

    def _usd(self, tokens: Cost, *, batch: bool = False) -> float:
        usd = priced(tokens, self.model, batch=batch).usd
        if usd is None:
            raise AgentError(
                f"the price of {self.model.name} is unknown, so no budget can be kept. "
                f"Pass Model({self.model.name!r}, price=Price(...))."
            )
        return usd
