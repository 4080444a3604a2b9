"""What an error says about a request: was it refused, or may it have arrived?

Libraries are not imported for this, so their errors are known by name and by status code.
"""

import re
import socket
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace

from lazy_dagster.journal.states import Fate
from lazy_dagster.runtime.errors import Signal

_LOST = re.compile(
    "Timed?Out|Deadline|Reset|Abort|BrokenPipe|Disconnect|Incomplete|Protocol|ChunkedEncoding"
    "|ConnectionClosed|ConnectionLost|ReadError|WriteError|EOF|ChildProcess|Cancel",
    re.IGNORECASE,
)
_LOST_IN_WORDS = re.compile(r"timed? ?out|connection (reset|aborted|closed|lost)", re.IGNORECASE)
_NEVER_SENT = (ConnectionRefusedError, socket.gaierror)
_MAY_BE_UNDER_WAY = (408, 409, 425, 499)


def fate_of(error: BaseException) -> Fate:
    """Bad news anywhere in an error counts. A refusal counts only as the error's declared cause."""
    if any(map(_may_have_arrived, _wrapped(error, set(), _around))):
        return Fate.OPEN
    causes = list(_wrapped(error, set(), _causes))
    is_single = not any(isinstance(each, BaseExceptionGroup) for each in causes)
    is_refused = any(_status(each) or isinstance(each, _NEVER_SENT) for each in causes)
    return Fate.REFUSED if is_single and is_refused else Fate.UNKNOWN


def _may_have_arrived(error: BaseException) -> bool:
    status = _status(error)
    if status >= 500 or status in _MAY_BE_UNDER_WAY or not isinstance(error, Exception | Signal):
        return True
    names = " ".join(cls.__name__ for cls in type(error).__mro__)
    return bool(_LOST.search(names) or _LOST_IN_WORDS.search(str(error)))


def _status(error: BaseException) -> int:
    """An HTTP error's status, wherever the common clients keep it, or 0."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        response = SimpleNamespace(
            status=response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        )
    names = ("status_code", "http_status", "status", "code")
    found = (getattr(holder, name, None) for holder in (error, response) for name in names)
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), 0)


def _causes(error: BaseException) -> tuple[object, ...]:
    return error.__cause__, getattr(error, "reason", None), *error.args


def _around(error: BaseException) -> tuple[object, ...]:
    return *_causes(error), error.__context__, *getattr(error, "exceptions", ())


def _wrapped(
    error: object, seen: set[int], inner: Callable[[BaseException], Iterable[object]]
) -> Iterator[BaseException]:
    if isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        yield error
        for each in inner(error):
            yield from _wrapped(each, seen, inner)
