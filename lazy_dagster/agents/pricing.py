"""Tokens to dollars. A price that nobody knows is None, never zero."""

from dataclasses import dataclass, replace

from lazy_dagster._extras import require_extra
from lazy_dagster.runtime import Cost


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


def priced(tokens: Cost, model: str, price: Price | None = None, *, batch: bool = False) -> Cost:
    """`tokens` with `usd` set from `price`, else from the list price, else to None."""
    if price is not None:
        return replace(tokens, usd=price.of(tokens) / (2 if batch else 1))

    require_extra(f"The price of {model}", "agents", "genai_prices")
    from genai_prices import Usage, calc_price

    # The API counts cached tokens apart from the input; genai-prices counts them within it.
    usage = Usage(
        input_tokens=tokens.input_tokens + tokens.cache_read_tokens + tokens.cache_write_tokens,
        cache_read_tokens=tokens.cache_read_tokens,
        cache_write_tokens=tokens.cache_write_tokens,
        output_tokens=tokens.output_tokens,
    )
    try:
        listed = calc_price(
            usage,
            model,
            provider_id="anthropic",
            price_context={"processing": "batch"} if batch else None,
        )
    except LookupError:
        return replace(tokens, usd=None)
    return replace(tokens, usd=float(listed.total_price))
