"""JSON text of small values, for which `json.dumps` spends most of its time on setting up."""

import json
from _json import encode_basestring, encode_basestring_ascii, make_encoder
from collections.abc import Callable
from typing import Any


def json_writer(
    *,
    ensure_ascii: bool = True,
    sort_keys: bool = False,
    separators: tuple[str, str] = (", ", ": "),
) -> Callable[[Any], str]:
    """`json.dumps` with these options, for values that do not hold themselves."""
    quote = encode_basestring_ascii if ensure_ascii else encode_basestring
    refuse, (comma, colon) = json.JSONEncoder().default, separators
    chunks = make_encoder(None, refuse, quote, None, colon, comma, sort_keys, False, True)
    return lambda value: "".join(chunks(value, 0))


dumps = json_writer()
