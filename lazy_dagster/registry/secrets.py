"""Masking secrets in text that is about to be stored or reported, such as an error's message.

A secret is found by its value, if the environment has it or it was remembered, or else by its place
in a URL or a connection string. Every pattern takes time linear in the text.
"""

import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

from lazy_dagster._credentials import (
    DISTINCT,
    PLACES,
    Environment,
    credentials_in,
    environment,
    is_credential,
    is_ordinary,
    is_secret_name,
)

_MASK = "***"
_remembered: set[str] = set()


def remember_secret(value: str) -> None:
    """Have `mask_secrets` mask this value in this process, unless it is ordinary, as "true" is."""
    _remembered.add(value)


def mask_secrets(text: str) -> str:
    """The text with `***` for each secret. Mask a text before cutting or escaping it.

    Secrets are the values of environment variables with names such as `API_KEY`, remembered values,
    and credentials in URLs and connection strings. Short values, dates and paths are not secrets.
    """
    text = _known_values(environment(), frozenset(_remembered)).sub(_MASK, text)
    for place in PLACES:
        text = place.sub(_mask_credential, text)
    return text


def _mask_credential(found: re.Match[str]) -> str:
    if not is_credential(found):
        return found[0]
    start, end = found.span("secret")
    return found.string[found.start() : start] + _MASK + found.string[end : found.end()]


@lru_cache(maxsize=1)
def _known_values(encoded: Environment, remembered: frozenset[str]) -> re.Pattern[str]:
    variables = [(os.fsdecode(name), os.fsdecode(value)) for name, value in encoded]
    secrets = {*remembered, *(value for name, value in variables if is_secret_name(name))}
    # One key of a list, a line of a key file, or the token after "Bearer" may be quoted alone.
    pieces = [piece for secret in secrets for piece in re.split(r"[\s,]", secret)]
    secrets.update(piece for piece in pieces if len(piece) >= DISTINCT)
    # So may the password in a variable of any name, such as DATABASE_URL.
    for value in (*remembered, *(value for _, value in variables)):
        secrets.update(credentials_in(value))
    spellings = {
        spelling
        for secret in map(str.strip, secrets)
        if not is_ordinary(secret)
        for once in _spellings(secret)
        for spelling in _spellings(once)  # As in the repr of an error that quotes JSON.
    }
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(_pattern, longest_first)) or "(?!)")


def _spellings(value: str) -> Iterator[str]:
    data = value.encode(errors="surrogatepass")
    yield from (value, json.dumps(value)[1:-1], repr(value)[1:-1], ascii(value)[1:-1])
    yield repr(data)[2:-1]
    yield repr(f'"{value}')[2:-1]  # Beside a double quote, a single one is escaped.
    yield quote_plus(data)
    for unquoted in ("", "/", "!#$%&'()*+,/:;=?@[]"):
        yield quote(data, safe=unquoted)


def _pattern(spelling: str) -> str:
    """A password that is a word, such as "dagster", is not masked inside a longer word."""
    if len(spelling) < DISTINCT and (spelling.isalpha() or spelling.isdigit()):
        return rf"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})){spelling}(?![\w-])"
    return re.escape(spelling)
