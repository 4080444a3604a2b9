"""Requests to S3 that wait out an outage, and whose errors quote no credential."""

import os
import time
from functools import lru_cache
from typing import Any

from tenacity import Retrying, retry_if_exception, wait_random_exponential

from lazy_dagster.registry.errors import RegistryError, Unreachable

_PASSING = ("RequestTimeout", "SlowDown", "ConditionalRequestConflict", "BadDigest")


class Refused(RegistryError):
    """S3 answered with the error `code`."""

    code = ""


def request(url: str, patience: float, operation: str, **arguments: Any) -> Any:
    """Call a boto3 operation on the bucket of `url`. A `Body` comes back as bytes, whole.

    No failure but a missing file is an `OSError`, which readers would take for damage.
    """
    from botocore.exceptions import BotoCoreError, ClientError

    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    deadline = None

    def is_out_of_patience(_: object) -> bool:
        # It counts from the first failure, however long the request had been going well.
        nonlocal deadline
        deadline = deadline or time.monotonic() + patience
        return time.monotonic() >= deadline

    def attempt() -> Any:
        s3 = _client(os.getpid(), settings)
        answer = getattr(s3, operation)(Bucket=url.split("/")[2], **arguments)
        return answer | {"Body": answer["Body"].read()} if "Body" in answer else answer

    retrying = Retrying(
        retry=retry_if_exception(_may_pass),
        wait=wait_random_exponential(0.05, 2),
        stop=is_out_of_patience,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except (BotoCoreError, ClientError) as error:
        # The code alone: some servers repeat the access key or the signature in their message.
        answered = isinstance(error, ClientError)
        code = error.response["Error"].get("Code", "") if answered else type(error).__name__
        if _may_pass(error):
            failure: Exception = Unreachable(f"The storage at {url} cannot be reached ({code}).")
        elif code in ("NoSuchKey", "404"):
            failure = FileNotFoundError(f"There is no such file in {url}.")
        else:
            failure = Refused(
                f"The storage at {url} refused a request ({code}). Check that the bucket exists, "
                "and this host's AWS_ENDPOINT_URL, credentials and their rights."
            )
            failure.code = code
    raise failure


def _may_pass(error: BaseException) -> bool:
    from botocore import exceptions as boto

    if isinstance(error, boto.ClientError):
        status = error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
        return status == 429 or status >= 500 or error.response["Error"].get("Code") in _PASSING
    return isinstance(error, boto.ConnectionError | boto.HTTPClientError | boto.IncompleteReadError)


@lru_cache(maxsize=4)
def _client(pid: int, settings: frozenset[tuple[str, str]]) -> Any:
    """Threads share a client. A forked child, or a change of settings, needs a new one."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=32)
    return boto3.session.Session().client("s3", config=config)
