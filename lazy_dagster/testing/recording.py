"""Record a model's replies once, and replay them in tests with no key and no network."""

import copy
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from lazy_dagster.agents import Model, RequestForbidden
from lazy_dagster.agents.conversation import Json, digest


@contextmanager
def cassette(path: str | Path, *, record: bool = False) -> Iterator[None]:
    """Answer every agent in this process from the JSON file at `path`.

    A reply is found by its whole request, so a changed prompt, tool or model is an error and never
    a stale answer. With `record`, a request that the file lacks is really sent and its reply
    added. The file holds replies and digests of requests: no prompt, header or key. Message
    Batches are not recorded.
    """
    path = Path(path)
    stored = path.exists() or not record
    replies: dict[str, list[Json]] = json.loads(path.read_text("utf-8")) if stored else {}
    played: Counter[str] = Counter()
    lock = threading.Lock()
    real = Model.send

    def send(
        model: Model, body: Json, deadline: float | None, used: Callable[[Json], None]
    ) -> Json:
        request = digest(body)
        with lock:
            # The same request may have been made more than once, with different replies.
            waiting = replies.get(request, [])[played[request] :]
            played[request] += bool(waiting)
        if waiting:
            used(waiting[0]["usage"])
            return copy.deepcopy(waiting[0])
        if not record:
            raise RequestForbidden(
                f"{path} has no reply to this request to {model.name}. If the prompt, a tool or "
                "an input has changed, run once with record=True."
            )
        message = real(model, body, deadline, used)
        with lock:
            replies.setdefault(request, []).append(copy.deepcopy(message))
            played[request] += 1
        return message

    try:
        with patch.object(Model, "send", send):
            yield
    finally:
        if record:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(replies, indent=1), "utf-8")
