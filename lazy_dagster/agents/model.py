"""One request to one model through the Anthropic SDK: its price, and its errors."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from lazy_dagster._extras import declare_extra, require_extra
from lazy_dagster.agents import errors
from lazy_dagster.agents.conversation import Json
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import Cost

if TYPE_CHECKING:
    from anthropic import Anthropic, APIStatusError


FORBID = "LAZY_DAGSTER_FORBID_MODEL_REQUESTS"
TRANSIENT_ERRORS = {"overloaded_error", "api_error", "rate_limit_error", "timeout_error"}
# The rest would replace what the loop builds, or be billed at rates that `priced` does not apply.
_PARAMS = {"thinking", "output_config", "stop_sequences", "metadata", "service_tier"}
# The API adds a prompt of its own for tools and structured output.
_OVERHEAD_TOKENS = 1_000


class Transient(errors.ModelUnavailable):
    """A failure worth another attempt, after `wait` seconds if the API named a time."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens, for a model that genai-prices lacks or a rate of your own.

    Cached tokens cost the same as other input unless their rates are given.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def of(self, tokens: Cost) -> float:
        """What these tokens cost."""
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        return (
            tokens.input_tokens * self.input
            + tokens.output_tokens * self.output
            + tokens.cache_read_tokens * read
            + tokens.cache_write_tokens * write
        ) / 1e6


@dataclass(frozen=True)
class Model:
    """A model's id, and how to reach and pay for it.

    `client` is any synchronous client of the SDK, or a function that returns one; by default it is
    `Anthropic()`, made on first use. `params` join every request, such as `thinking` or
    `output_config={"effort": "low"}`. A transient failure is tried again `retries` times.
    """

    name: str
    _: KW_ONLY
    client: Any = field(default=None, repr=False)
    params: Mapping[str, Any] = field(default_factory=dict)
    price: Price | None = None
    retries: int = 4

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.params) - _PARAMS):
            raise ValueError(f"{self.name}: params cannot set {unknown}, only {sorted(_PARAMS)}.")
        if type(self).send is Model.send:  # A scripted model needs no SDK.
            declare_extra(f"The model {self.name}", "agents", "anthropic")
        if self.price is None:
            declare_extra(f"The price of {self.name}", "agents", "genai_prices")

    @classmethod
    def of(cls, model: str | Model, client: Any) -> Model:
        """A model from its id. `client` serves it unless it has its own."""
        if isinstance(model, str):
            return cls(model, client=client)
        return replace(model, client=client) if client and not model.client else model

    def __fingerprint__(self) -> object:
        return self.name, dict(self.params)

    def body(self, request: Json) -> Json:
        """`request` as it is sent to this model."""
        body = {**self.params, **request, "model": self.name}
        if "output_config" in body:
            body["output_config"] = self.params.get("output_config", {}) | body["output_config"]
        return body

    def cost(self, usage: Json, *, batch: bool = False) -> Cost:
        """The cost of a reply with this `usage`."""
        tokens = Cost(
            input_tokens=usage.get("input_tokens") or 0,
            output_tokens=usage.get("output_tokens") or 0,
            cache_read_tokens=usage.get("cache_read_input_tokens") or 0,
            cache_write_tokens=usage.get("cache_creation_input_tokens") or 0,
        )
        return priced(tokens, self, batch=batch)

    def connect(self) -> Anthropic:
        """The client, with the SDK's retries off: they would exceed budgets and repeat batches."""
        client = self.client() if callable(self.client) else self.client
        if type(client).__name__.startswith("Async"):
            raise TypeError(f"{self.name}: pass a synchronous client, not {type(client).__name__}.")
        is_fake = client is not None and client.base_url.host.endswith(".invalid")
        if os.environ.get(FORBID, "0") not in ("", "0") and not is_fake:
            raise errors.RequestForbidden(
                f"a request to {self.name} was stopped because {FORBID} is set. "
                "Use MockAgent, FakeAPI or a cassette."
            )
        require_extra(f"The model {self.name}", "agents", "anthropic")
        return (client or _default_client(os.getpid())).with_options(max_retries=0)

    def send(self, body: Json, deadline: float | None, used: Callable[[Json], None]) -> Json:
        """Make one attempt and return the whole message.

        `used` gets the usage that the API reported. The API reports the output only at the end of
        a reply, so for one that was cut off or lost it gets the most that could be billed.
        """
        client = self.connect()
        if deadline is not None:
            client = client.with_options(timeout=time_left(deadline))
        message: Json = {}
        is_billed = True
        try:
            with api_errors(self.name):
                _stream_into(message, client, body, deadline)
        except Exception as error:
            is_billed = bool(message) or not _was_turned_away(error)
            raise
        finally:
            if message.get("stop_reason"):
                used(message["usage"])
            elif is_billed:
                read = message.get("usage") or {"cache_creation_input_tokens": most_input(body)}
                used(read | {"output_tokens": body["max_tokens"]})
        if message.get("stop_reason") is None:
            raise Transient(f"the reply of {self.name} broke off.")
        for block in message["content"]:
            block.pop("parsed_output", None)  # The SDK adds this field, and the API rejects it.
        return message


def _stream_into(message: Json, client: Anthropic, body: Json, deadline: float | None) -> None:
    """Fill `message` with as much of the reply as arrives."""
    started = False
    # Streaming lifts the SDK's cap on max_tokens and lets a deadline cut a slow reply.
    with client.messages.stream(**body) as stream:
        read_bytes = stream.response.iter_bytes

        def read_in_time() -> Iterator[bytes]:
            for chunk in read_bytes():
                if not (started and stream.current_message_snapshot.stop_reason):
                    time_left(deadline)
                yield chunk

        # The SDK gives no event for a ping, and pings can hold a stream open for minutes.
        vars(stream.response)["iter_bytes"] = read_in_time
        try:
            for event in stream:
                started = started or event.type == "message_start"
        finally:
            if started:
                message |= stream.current_message_snapshot.to_dict(mode="json", warnings=False)


def _was_turned_away(error: Exception) -> bool:
    """Whether a request that got no reply was certainly refused, or never left."""
    import anthropic
    import httpx2

    if not isinstance(error, errors.AgentError):  # The SDK objected, as to a missing key.
        return True
    unsent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | httpx2.ProxyError
    cause = error.__cause__
    if isinstance(cause, anthropic.APIStatusError):
        return cause.status_code != 504  # The model may work on behind a gateway that gave up.
    return isinstance(cause and cause.__cause__, unsent | httpx2.UnsupportedProtocol)


def most_input(body: Json) -> int:
    """The most input tokens that a request can have, since no token is shorter than a byte."""
    return len(json.dumps(body, ensure_ascii=False).encode()) + _OVERHEAD_TOKENS


def priced(tokens: Cost, model: Model, *, batch: bool = False) -> Cost:
    """`tokens` with `usd` set from the model's own price, else its list price, else to None."""
    if model.price is not None:
        return replace(tokens, usd=model.price.of(tokens) / (2 if batch else 1))

    require_extra(f"The price of {model.name}", "agents", "genai_prices")
    from genai_prices import Usage, calc_price

    # The API counts cached tokens apart from the input; genai-prices counts them within it.
    usage = Usage(
        input_tokens=tokens.input_tokens + tokens.cache_read_tokens + tokens.cache_write_tokens,
        cache_read_tokens=tokens.cache_read_tokens,
        cache_write_tokens=tokens.cache_write_tokens,
        output_tokens=tokens.output_tokens,
    )
    context: Any = {"processing": "batch"} if batch else None
    try:
        listed = calc_price(usage, model.name, provider_id="anthropic", price_context=context)
    except LookupError:
        return replace(tokens, usd=None)
    return replace(tokens, usd=float(listed.total_price))


def time_left(deadline: float | None) -> float | None:
    """Seconds until a `time.monotonic()` deadline; raises `AgentTimeout` once it has passed."""
    if deadline is None:
        return None
    if (left := deadline - time.monotonic()) <= 0:
        raise errors.AgentTimeout("it ran out of time. Resume to carry on, or raise `timeout`.")
    return left


@contextmanager
def api_errors(model: str) -> Iterator[None]:
    """Turn the SDK's errors into `Transient`, `ModelUnavailable` or `RequestRejected`."""
    import anthropic
    import httpx2

    try:
        yield
    except anthropic.APIStatusError as error:
        raise _translate(error, model) from error
    except (anthropic.APIConnectionError, httpx2.TransportError) as error:
        raise Transient(f"the connection to {model} failed ({type(error).__name__}).") from error


def _translate(error: APIStatusError, model: str) -> Exception:
    status, headers = error.status_code, error.response.headers
    said = mask_secrets(error.api_message or "no message")
    text = f"{model} answered {status} {error.type}: {said}"
    if status in (402, 404) or "spend_limit" in (error.error_code or ""):
        return errors.ModelUnavailable(text)
    # An error in mid-stream arrives under the 200 that opened the stream.
    transient = status in (408, 409, 429) or status >= 500 or error.type in TRANSIENT_ERRORS
    if headers.get("x-should-retry") == "false" and transient:
        return errors.ModelUnavailable(text)
    if transient or headers.get("x-should-retry") == "true":
        with suppress(KeyError, ValueError):
            return Transient(text, max(0.0, float(headers["retry-after"])))
        return Transient(text)
    return errors.RequestRejected(text)


@cache
def _default_client(pid: int) -> Anthropic:
    """One client per process: a forked child must not share its parent's connections."""
    from anthropic import Anthropic

    return Anthropic()
