"""A backfill's turns go through Message Batches, at half price and never twice.

A step queues its turn and pauses. The first one to be resumed sends all that its agent has queued
by then. Creating a batch takes no idempotency key, so the turns are claimed first. If the sender
then dies, the batch is looked for among the account's batches, and is not sent again.
"""

import json
import time
import uuid
from contextlib import suppress
from itertools import takewhile
from typing import Any

from lazy_dagster.agents.budget import CostReserver
from lazy_dagster.agents.conversation import Json, digest
from lazy_dagster.agents.errors import AgentError, ModelUnavailable, RequestRejected
from lazy_dagster.agents.model import TRANSIENT_ERRORS, Model, Transient, api_errors
from lazy_dagster.agents.run import Run
from lazy_dagster.journal import batches, costs
from lazy_dagster.journal.batches import BatchRequest
from lazy_dagster.journal.states import BatchState
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import PlanPaused, Poll

MAX_REQUESTS = 10_000
MAX_BYTES = 100 << 20
MAX_ATTEMPTS = 3
# A batch that the API does not list this long after its claim was never created.
LOST_AFTER = 900
CLOCK_SKEW = 3_600


class Batched:
    """One turn on its way through a batch."""

    def __init__(self, run: Run, model: Model) -> None:
        ctx = run.ctx
        self._ctx, self._model, self._registry = ctx, model, ctx.registry
        self._reserver = CostReserver(ctx.payer, run.budgets, model, run.deadline)
        # A new pass, or a change to the step, abandons its earlier requests.
        self._slot = digest(ctx.plan, ctx.key, ctx.step, ctx.scope)
        self._current = f"{self._slot}/{digest(ctx.epoch)}/"
        self._id = self._current + digest(run.label)
        # A run polls a batch once, for all the keys in it.
        self._polled: set[str] = ctx.shared.setdefault("polled batches", set())
        # One agent has one client, so no request is sent under another's account.
        self._queue = digest(ctx.plan, ctx.step, run.agent, model.name)

    def reply(self, request: Json) -> Json:
        """The model's message; until there is one, this pauses the step."""
        with self._registry.catalog.lock(f"batches/{self._queue}"), suppress(Transient):
            self._close_abandoned()
            self._advance()
        if (turn := self._turn()) is None:
            self._enqueue(self._model.body(request))
        elif turn.state is BatchState.ENDED:
            result = self._bill(turn)
            if result["type"] == "succeeded":
                message: Json = result["message"]
                return message
            self._after_failure(turn, result)
        sent = turn.remote if turn and turn.state is BatchState.SUBMITTED else None
        where = f"Message Batch {sent}" if sent else "the next Message Batch"
        raise PlanPaused(f"Waiting for {where}.", until=Poll(60, limit=600))

    def clear(self) -> None:
        """Forget the turn, once its reply is checkpointed or it has failed."""
        if self._turn():
            self._drop(self._id)

    def _turn(self) -> BatchRequest | None:
        return batches.find(self._registry, self._id)

    def _drop(self, id_: str) -> None:
        costs.release(self._ctx.payer.registry, id_)
        batches.drop(self._registry, id_)

    def _bill(self, turn: BatchRequest) -> Json:
        """Record an ended request's cost, once only, and return its result."""
        result: Json = json.loads(turn.result)
        if result["type"] == "succeeded":
            cost = self._model.cost(result["message"]["usage"], batch=True)
            self._ctx.spend(cost, model=self._model.name, id=f"{turn.remote}/{turn.id}")
        return result

    def _close_abandoned(self) -> None:
        """Withdraw the requests that nobody will read, or if they were sent, count their cost."""
        for turn in batches.starting_with(self._registry, self._queue, f"{self._slot}/"):
            if turn.id.startswith(self._current):
                continue
            with suppress(ModelUnavailable, RequestRejected):  # The batch may be gone.
                must_poll = turn.state is BatchState.SUBMITTED and self._first_poll(turn.claim)
                if must_poll and self._collect(turn.remote, turn.claim):
                    return self._close_abandoned()
            if turn.state is BatchState.ENDED:
                self._bill(turn)
            if turn.state in (BatchState.QUEUED, BatchState.ENDED):
                self._drop(turn.id)
        return None

    def _first_poll(self, claim: str) -> bool:
        first = claim not in self._polled
        self._polled.add(claim)
        return first

    def _enqueue(self, body: Json) -> None:
        self._model.connect()  # A missing API key or a forbidden request should fail now.
        self._reserver.reserve(self._id, body, queued=True)
        batches.enqueue(self._registry, self._queue, self._id, json.dumps(body))

    def _after_failure(self, turn: BatchRequest, result: Json) -> None:
        """Queue the turn again if that can help. A request that failed is not billed."""
        error = result.get("error", {}).get("error", {})
        is_transient = result["type"] == "expired" or error.get("type") in TRANSIENT_ERRORS
        if is_transient and turn.attempts < MAX_ATTEMPTS:
            batches.queue_again(self._registry, turn)
            return
        self.clear()
        why = f"{error['type']}: {error['message']}" if error else result["type"]
        raise AgentError(f"its request in a Message Batch failed ({why}). Resume to send it again.")

    def _advance(self) -> None:
        if (turn := self._turn()) is None:
            return
        if turn.state is BatchState.CLAIMED and self._first_poll(turn.claim):
            self._recover(turn.claim, turn.claimed_at)
        elif turn.state is BatchState.SUBMITTED and self._first_poll(turn.claim):
            self._collect(turn.remote, turn.claim)
        while (turn := self._turn()) and turn.state is BatchState.QUEUED:
            self._submit()

    def _submit(self) -> None:
        api, claim = self._model.connect().messages.batches, uuid.uuid4().hex
        self._polled.add(claim)
        bodies = batches.claim(self._registry, self._queue, claim, MAX_REQUESTS, MAX_BYTES)
        requests: Any = [{"custom_id": id_, "params": json.loads(b)} for id_, b in bodies.items()]
        try:
            with api_errors(self._model.name):
                remote = api.create(requests=requests).id
        except (ModelUnavailable, RequestRejected) as error:
            # Only a 4xx says for certain that no batch was made.
            if 400 <= getattr(error.__cause__, "status_code", 0) < 500:
                batches.unclaim(self._registry, claim)
            raise
        batches.mark_submitted(self._registry, claim, remote)

    def _recover(self, claim: str, claimed_at: float) -> None:
        """Find the batch of a sender that died. Only a batch's results say whose it is."""
        size, asked_at = len(batches.of_claim(self._registry, claim)), time.time()
        with api_errors(self._model.name):
            listed = self._model.connect().messages.batches.list(limit=100)
            recent = takewhile(lambda b: b.created_at.timestamp() > claimed_at - CLOCK_SKEW, listed)
            counts = [(batch, batch.request_counts.model_dump().values()) for batch in recent]
        same_size = [batch for batch, tally in counts if sum(tally) == size]
        ended = [batch for batch in same_size if batch.processing_status == "ended"]
        if any(self._collect(batch.id, claim) for batch in ended):
            return
        if len(ended) == len(same_size) and asked_at > claimed_at + LOST_AFTER:
            batches.unclaim(self._registry, claim)

    def _collect(self, remote: str, claim: str) -> bool:
        """Store the results that `remote` holds for this claim, and say if there were any."""
        api = self._model.connect().messages.batches
        with api_errors(self._model.name):
            if api.retrieve(remote).processing_status != "ended":
                return False
            results = {r.custom_id: _as_stored(r.result) for r in api.results(remote)}
        turns = batches.of_claim(self._registry, claim)
        found = {turn.id: results[turn.custom_id] for turn in turns if turn.custom_id in results}
        batches.store_results(self._registry, remote, found)
        return bool(found)


def _as_stored(result: Any) -> str:
    if result.type == "errored":
        result.error.error.message = mask_secrets(result.error.error.message)
    return str(result.to_json(indent=None))
