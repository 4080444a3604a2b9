"""A strict stand-in for the Messages API, reached through the real SDK without a socket."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import TYPE_CHECKING, Any

from lazy_dagster._extras import require_extra
from lazy_dagster.agents.conversation import Json
from lazy_dagster.testing.api_rules import Invalid, check_request, signature
from lazy_dagster.testing.replies import Reply, as_reply

if TYPE_CHECKING:
    import httpx2
    from anthropic import Anthropic

_URL = "http://fake-api.invalid"
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Fault:
    """A scripted failure: an HTTP status, or with `mid_stream` an error event after a 200.

    `Fault(None)` drops the connection; with `mid_stream` the stream just ends early.
    """

    status: int | None
    mid_stream: bool = False
    code: str | None = None
    headers: dict[str, str] = field(default_factory=lambda: {"retry-after": "0"})

    def body(self, message: str = "scripted") -> Json:
        """The error as the API words it."""
        error: Json = {"type": _ERRORS.get(self.status or 0, "api_error"), "message": message}
        if self.code:
            error["details"] = {"error_code": self.code}
        return {"type": "error", "error": error}


class FakeAPI:
    """Answers with the scripted replies in order, and with 400 to a request that breaks a rule.

    A reply is text, a `Reply`, a `Fault` or a function from the request to one of those; a
    function that comes last answers all further requests. `requests` holds each valid request.
    A batch is answered by `end_batches()`; `batch_faults` makes the next creations fail, after
    the batch was accepted if the fault is a dropped connection.
    """

    def __init__(self, *script: str | Reply | Fault | Callable[[Json], Any]) -> None:
        self.script = list(script)
        self.requests: list[Json] = []
        self.batches: dict[str, Json] = {}
        self.batch_faults: list[Fault] = []
        self._ids = count(1)
        self._lock = threading.Lock()

    def client(self) -> Anthropic:
        """A real SDK client that talks to this fake."""
        require_extra("FakeAPI", "agents", "anthropic")
        import httpx2
        from anthropic import Anthropic

        http = httpx2.Client(transport=httpx2.MockTransport(self._handle), trust_env=False)
        return Anthropic(api_key="fake", base_url=_URL, http_client=http)

    def end_batches(self) -> None:
        """Answer every open batch, out of order. In a batch `Fault(None)` is an expiry."""
        for batch in self.batches.values():
            if "results" not in batch:
                batch["results"] = [
                    {"custom_id": item["custom_id"], "result": self._result(item["params"])}
                    for item in batch["requests"]
                ][::-1]

    def _handle(self, request: httpx2.Request) -> httpx2.Response:
        import httpx2

        body = json.loads(request.content or "{}")
        path = request.url.path
        try:
            found = self._message(body) if path == "/v1/messages" else self._batches(path, body)
        except Invalid as error:
            return httpx2.Response(400, json=Fault(400).body(str(error)))
        if not isinstance(found, Fault):
            return httpx2.Response(200, content=found[1], headers={"content-type": found[0]})
        if found.status is None:
            raise httpx2.ReadError("scripted", request=request)
        return httpx2.Response(found.status, json=found.body(), headers=found.headers)

    def _message(self, body: Json) -> tuple[str, str] | Fault:
        reply = self._next(body)
        if isinstance(reply, Reply):
            message = self._answer(body, reply)
            if not body.get("stream"):
                return "application/json", json.dumps(message)
            events = list(_events(message))
        elif reply.mid_stream:
            events = list(_events(self._answer(body, as_reply("Half an ans"))))[:3]
            events += [reply.body()] if reply.status else []
        else:
            return reply
        lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return "text/event-stream", "".join(lines)

    def _next(self, body: Json) -> Reply | Fault:
        check_request(body)
        with self._lock:
            self.requests.append(body)
            if not self.script:
                raise Invalid("the fake API has no reply left")
            stays = len(self.script) == 1 and callable(self.script[0])
            entry = self.script[0] if stays else self.script.pop(0)
        reply = entry(body) if callable(entry) else entry
        return reply if isinstance(reply, Fault) else as_reply(reply)

    def _answer(self, body: Json, reply: Reply) -> Json:
        message = reply.message(body["model"], f"{next(self._ids)}_{signature(body)[:8]}")
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": signature(body)}
        message["content"].insert(0, thinking)
        usage = {"input_tokens": len(json.dumps(body)) // 4, "output_tokens": 20}
        return message | {"usage": usage | reply.usage}

    def _result(self, body: Json) -> Json:
        try:
            reply = self._next(body)
        except Invalid as error:
            return {"type": "errored", "error": Fault(400).body(str(error))}
        if isinstance(reply, Reply):
            return {"type": "succeeded", "message": self._answer(body, reply)}
        return {"type": "errored", "error": reply.body()} if reply.status else {"type": "expired"}

    def _batches(self, path: str, body: Json) -> tuple[str, str] | Fault:
        name, _, results = path.removeprefix("/v1/messages/batches").strip("/").partition("/")
        if body:
            return self._create(body["requests"])
        if not name:
            newest_first = [self._status(name) for name in reversed(self.batches)]
            return "application/json", json.dumps({"data": newest_first, "has_more": False})
        if name not in self.batches:
            return Fault(404)
        if results:
            return "application/binary", "\n".join(map(json.dumps, self.batches[name]["results"]))
        return "application/json", json.dumps(self._status(name))

    def _create(self, requests: list[Json]) -> tuple[str, str] | Fault:
        ids = {item["custom_id"] for item in requests}
        if len(ids) < len(requests) or not all(re.fullmatch(r"[\w-]{1,64}", i) for i in ids):
            raise Invalid("custom_id must be unique and match [A-Za-z0-9_-]{1,64}")
        fault = self.batch_faults.pop(0) if self.batch_faults else None
        if fault and fault.status:
            return fault
        name = f"msgbatch_{next(self._ids)}"
        self.batches[name] = {"requests": requests, "created_at": datetime.now(UTC).isoformat()}
        return fault or ("application/json", json.dumps(self._status(name)))

    def _status(self, name: str) -> Json:
        batch = self.batches[name]
        ended = "results" in batch
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        counts["processing"] = 0 if ended else len(batch["requests"])
        for item in batch.get("results", ()):
            counts[item["result"]["type"]] += 1
        return {
            "id": name,
            "type": "message_batch",
            "created_at": batch["created_at"],
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": counts,
            "results_url": f"{_URL}/v1/messages/batches/{name}/results" if ended else None,
        }


def _events(message: Json) -> Iterator[Json]:
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        empty: Json = {}
        delta = None
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "tool_use":
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        if delta:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": end, "usage": message["usage"]}
    yield {"type": "message_stop"}
