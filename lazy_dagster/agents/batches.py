"""A backfill's turns go through Message Batches, at half price and never twice.

Each turn is a row of `batch_requests`:

    queued -> claimed -> submitted -> ended

A step queues its turn and pauses. The first one to be resumed sends all that its agent has queued
by then. Creating a batch takes no idempotency key, so the rows are claimed first; a claim that
outlives its sender is resolved by finding the batch among the account's, not by sending it again.
"""

import json
import time
import uuid
from contextlib import suppress
from itertools import accumulate, takewhile
from typing import Any

from lazy_dagster.agents.budget import Purse
from lazy_dagster.agents.conversation import Json, digest
from lazy_dagster.agents.errors import AgentError, ModelUnavailable, RequestRejected
from lazy_dagster.agents.model import TRANSIENT_ERRORS, Model, Transient, api_errors
from lazy_dagster.agents.run import Run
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
        self._ctx, self._model, self._catalog = ctx, model, ctx.registry.catalog
        self._purse = Purse(ctx, run.budgets, model, run.deadline)
        # A new pass, or a change to the step, leaves its earlier requests behind.
        self._slot = digest(ctx.plan, ctx.key, ctx.step, ctx.scope)
        self._current = f"{self._slot}/{digest(ctx.epoch)}/"
        self._id = self._current + digest(run.label)
        # A run asks about a batch once, for all the keys in it.
        self._polled: set[str] = ctx.shared.setdefault("polled batches", set())
        # One agent has one client, so no request is sent under another's account.
        self._queue = digest(ctx.plan, ctx.step, run.agent, model.name)

    def reply(self, request: Json) -> Json:
        """The model's message; until there is one, this pauses the step."""
        with self._catalog.lock(f"batches/{self._queue}"), suppress(Transient):
            self._settle_left_behind()
            if self._row():
                self._advance()
        if not self._row():
            self._enqueue(self._model.body(request))
        state, remote, attempts, sealed = self._row()[0]
        if state == "ended":
            result = self._bill(self._id, remote, sealed)
            if result["type"] == "succeeded":
                message: Json = result["message"]
                return message
            self._after_failure(result, attempts)
        where = f"Message Batch {remote}" if state == "submitted" else "the next Message Batch"
        raise PlanPaused(f"Waiting for {where}.", until=Poll(60, limit=600))

    def clear(self) -> None:
        """Forget the turn, once its reply is checkpointed or it has failed."""
        if self._row():
            self._drop(self._id)

    def _drop(self, id_: str) -> None:
        self._purse.release(id_)
        self._write("DELETE FROM batch_requests WHERE id = ?", id_)

    def _bill(self, id_: str, remote: str, sealed: str) -> Json:
        """An ended request's result, with its cost on record once."""
        result: Json = json.loads(self._ctx.registry.unseal(sealed))
        if result["type"] == "succeeded":
            cost = self._model.cost(result["message"]["usage"], batch=True)
            self._ctx.spend(cost, model=self._model.name, id=f"{remote}/{id_}")
        return result

    def _settle_left_behind(self) -> None:
        """Withdraw the requests that nobody will read, or if they were sent, count their cost."""
        rows = self._catalog.rows(
            "SELECT id, state, claim, remote, result FROM batch_requests "
            "WHERE id > ? AND id < ? AND queue = ?",
            (f"{self._slot}/", f"{self._slot}/~", self._queue),
        )
        for id_, state, claim, remote, sealed in rows:
            if id_.startswith(self._current):
                continue
            with suppress(ModelUnavailable, RequestRejected):  # a batch that is gone stops nothing
                if (
                    state == "submitted"
                    and self._first_poll(claim)
                    and self._collect(remote, claim)
                ):
                    return self._settle_left_behind()
            if state == "ended":
                self._bill(id_, remote, sealed)
            if state in ("queued", "ended"):
                self._drop(id_)
        return None

    def _first_poll(self, claim: str) -> bool:
        first = claim not in self._polled
        self._polled.add(claim)
        return first

    def _row(self) -> list[Any]:
        query = "SELECT state, remote, attempts, result FROM batch_requests WHERE id = ?"
        return self._catalog.rows(query, (self._id,))

    def _write(self, statement: str, *values: Any) -> None:
        with self._catalog.write() as tx:
            tx.execute(statement, values)

    def _enqueue(self, body: Json) -> None:
        self._model.connect()  # a missing key or a forbidden request should show now
        self._purse.reserve(self._id, body, queued=True)
        text = json.dumps(body)
        self._write(
            "INSERT INTO batch_requests (id, custom_id, queue, state, body, size, attempts) "
            "VALUES (?, ?, ?, 'queued', ?, ?, 1)",
            *(self._id, uuid.uuid4().hex, self._queue, self._ctx.registry.seal(text), len(text)),
        )

    def _after_failure(self, result: Json, attempts: int) -> None:
        """Queue the turn again if that can help. A request that failed is not billed."""
        error = result.get("error", {}).get("error", {})
        passing = result["type"] == "expired" or error.get("type") in TRANSIENT_ERRORS
        if passing and attempts < MAX_ATTEMPTS:
            self._write(
                "UPDATE batch_requests SET state = 'queued', attempts = attempts + 1, "
                "custom_id = ?, claim = NULL, remote = NULL, result = NULL WHERE id = ?",
                *(uuid.uuid4().hex, self._id),
            )
            return
        self.clear()
        why = f"{error['type']}: {error['message']}" if error else result["type"]
        raise AgentError(f"its request in a Message Batch failed ({why}). Resume to send it again.")

    def _advance(self) -> None:
        query = "SELECT state, claim, claimed_at, remote FROM batch_requests WHERE id = ?"
        ((state, claim, claimed_at, remote),) = self._catalog.rows(query, (self._id,))
        if state == "claimed" and self._first_poll(claim):
            self._recover(claim, claimed_at)
        elif state == "submitted" and self._first_poll(claim):
            self._collect(remote, claim)
        while self._row()[0][0] == "queued":
            self._submit()

    def _submit(self) -> None:
        batches = self._model.connect().messages.batches
        claim = uuid.uuid4().hex
        self._polled.add(claim)
        with self._catalog.write() as tx:
            queued = tx.rows(
                "SELECT id, size FROM batch_requests WHERE queue = ? AND state = 'queued' LIMIT ?",
                (self._queue, MAX_REQUESTS),
            )
            fitting = sum(total <= MAX_BYTES for total in accumulate(size for _, size in queued))
            tx.executemany(
                "UPDATE batch_requests SET state = 'claimed', claim = ?, claimed_at = ? "
                "WHERE id = ?",
                [(claim, time.time(), id_) for id_, _ in queued[: max(fitting, 1)]],
            )
        rows = self._catalog.rows(
            "SELECT custom_id, body FROM batch_requests WHERE claim = ?", (claim,)
        )
        unseal = self._ctx.registry.unseal
        requests: Any = [{"custom_id": id_, "params": json.loads(unseal(b))} for id_, b in rows]
        try:
            with api_errors(self._model.name):
                remote = batches.create(requests=requests).id
        except (ModelUnavailable, RequestRejected) as error:
            # Only a 4xx says for certain that no batch was made.
            if 400 <= getattr(error.__cause__, "status_code", 0) < 500:
                self._unclaim(claim)
            raise
        self._write(
            "UPDATE batch_requests SET state = 'submitted', remote = ? WHERE claim = ?",
            remote,
            claim,
        )

    def _unclaim(self, claim: str) -> None:
        self._write(
            "UPDATE batch_requests SET state = 'queued', claim = NULL WHERE claim = ?", claim
        )

    def _recover(self, claim: str, claimed_at: float) -> None:
        """Find the batch of a sender that died. Only a batch's results say whose it is."""
        size = len(self._catalog.rows("SELECT id FROM batch_requests WHERE claim = ?", (claim,)))
        asked_at = time.time()
        with api_errors(self._model.name):
            listed = self._model.connect().messages.batches.list(limit=100)
            recent = takewhile(lambda b: b.created_at.timestamp() > claimed_at - CLOCK_SKEW, listed)
            counts = [(batch, batch.request_counts.model_dump().values()) for batch in recent]
        alike = [batch for batch, tally in counts if sum(tally) == size]
        ended = [batch for batch in alike if batch.processing_status == "ended"]
        if any(self._collect(batch.id, claim) for batch in ended):
            return
        if len(ended) == len(alike) and asked_at > claimed_at + LOST_AFTER:
            self._unclaim(claim)

    def _collect(self, remote: str, claim: str) -> bool:
        """Store the results that `remote` holds for this claim, and say if there were any."""
        batches = self._model.connect().messages.batches
        seal = self._ctx.registry.seal
        with api_errors(self._model.name):
            if batches.retrieve(remote).processing_status != "ended":
                return False
            results = {r.custom_id: r.result.to_json(indent=None) for r in batches.results(remote)}
        rows = self._catalog.rows(
            "SELECT id, custom_id FROM batch_requests WHERE claim = ?", (claim,)
        )
        found = [(remote, seal(results[custom]), id_) for id_, custom in rows if custom in results]
        with self._catalog.write() as tx:
            tx.executemany(
                "UPDATE batch_requests SET state = 'ended', remote = ?, result = ? WHERE id = ?",
                found,
            )
        return bool(found)
