"""What an error says about a request: was it refused, or may it have arrived?

Libraries are not imported for this, so their errors are known by name and by status code.
"""

import re
import socket
from collections.abc import Iterator

from lazy_dagster.journal.states import Fate
from lazy_dagster.runtime.errors import Signal

_LOST = re.compile(
    "Time[d]?_?Out|Deadline|Reset|Abort|BrokenPipe|Disconnect|Incomplete|Protocol|ChunkedEncoding"
    "|ConnectionClosed|ConnectionLost|ReadError|WriteError|EOF|ChildProcess|Cancel",
    re.IGNORECASE,
)
_LOST_IN_WORDS = re.compile(r"timed? ?out|connection (reset|aborted|closed|lost)", re.IGNORECASE)
_NEVER_SENT = (ConnectionRefusedError, socket.gaierror)
_MAY_BE_UNDER_WAY = (408, 409, 425, 499)


def fate_of(error: BaseException) -> Fate:
    """The worst news in an error and in all that it wraps."""
    fates = {_own_fate(each) for each in _wrapped(error, set())}
    return next((fate for fate in (Fate.OPEN, Fate.REFUSED) if fate in fates), Fate.UNKNOWN)


def _own_fate(error: BaseException) -> Fate:
    status = _status(error)
    names = " ".join(cls.__name__ for cls in type(error).__mro__)
    if status >= 500 or status in _MAY_BE_UNDER_WAY or not isinstance(error, Exception | Signal):
        return Fate.OPEN
    if _LOST.search(names) or _LOST_IN_WORDS.search(str(error)):
        return Fate.OPEN
    return Fate.REFUSED if status >= 400 or isinstance(error, _NEVER_SENT) else Fate.UNKNOWN


def _status(error: BaseException) -> int:
    """The HTTP status, wherever the common clients keep it, or 0."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    names = ("status_code", "http_status", "status", "code")
    found = (getattr(holder, name, None) for holder in (error, response) for name in names)
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), 0)


def _wrapped(error: object, seen: set[int]) -> Iterator[BaseException]:
    if isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        yield error
        inner = (error.__cause__, error.__context__, getattr(error, "reason", None), *error.args)
        for each in (*inner, *getattr(error, "exceptions", ())):
            yield from _wrapped(each, seen)
