"""Masking secrets in text that is about to be stored or reported, such as an error's message.

A secret is found by its value, if the environment has it or it was remembered, or else by its place
in a URL or a connection string. Every pattern takes time linear in the text.
"""

import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

_MASK = "***"
_SHORTEST = 6  # Masking a shorter value would garble ordinary text, and so give it away.
_DISTINCT = 16  # From this length, a value is unlikely to be part of anything else.

_SECRET_NAME = re.compile(
    r"PASS(WORD|WD|PHRASE)|SECRET|CREDENTIAL|(API|ACCESS|ACCOUNT|PRIVATE)KEY|WEBHOOK(_URL)?$"
    r"|(TOKEN|(^|_)(KEYS?|TOKENS|PASS|PWD|PW|PAT|AUTH|AUTHORIZATION|SIG|SIGNATURE))\d*(_|$)"
)
_ORDINARY_NAME = re.compile(
    r"(^|_)(ASSET|CACHE|FOREIGN|IDEMPOTENCY|JOIN|MERGE|OBJECT|PARTITION|PUBLIC|RUN|SORT|UNIQUE)"
    r"_?KEYS?$|^(OLD)?PWD$|(^|_)(MAX|MIN)_(\w+_)?TOKENS"
    r"|_(ALGORITHM|AUDIENCE|BACKEND|COLUMNS?|DOMAIN|FIELDS?|ISSUER|LIMIT|PROVIDER|REGION|SCOPES?)$"
    r"|(?<!WEBHOOK)_(DIR|ENDPOINT|FILE|HOST|METHOD|MODE|NAME|PATH|PREFIX|TYPE|UR[IL]|USER(NAME)?)$"
)
_ORDINARY_VALUE = re.compile(
    r"(?i:enabled|disabled|default|required|optional)|[\d.]{1,7}|\d{4}-\d\d-\d\d[\d:T .+Z-]*"
)

_SETTING = r"""(?P<setting>pass(?:word|wd|phrase)|;\ ?pwd|secret
    |(?:api|access|account|auth|private|refresh|secret)[_-]?(?:key|token))"""
# What follows a setting in a traceback's line of code, or in text that is masked already.
_NO_VALUE = (
    r"""(?:None|True|False)\b|os\.(?:environ|getenv)|(?:\w{1,32}\.)?(?P=setting)[,)]|['"]\*"""
)
# In each, the group `secret` is what to mask. A group `name` must be a secret's.
_PLACES = [
    re.compile(pattern, re.VERBOSE | re.IGNORECASE)
    for pattern in (
        # scheme://user:password@host, but not scheme://host:port/path@more
        r"""://[^\s/:"\[]*+:(?!\d{1,5}[/?\#',)])
            (?P<secret>(?:(?!://)[^\s@"])++(?:@[^\s@/"',]*+(?=@))*+)@""",
        r"https?://(?P<secret>[\w%-]{20,}+)[:*]*+@",  # A token in the user's place.
        r"""[?&](?P<name>[\w.-]{1,64}+)=(?P<secret>[^\s&?\#'")]++)""",
        rf"""{_SETTING}['"]?\ ?[=:]\ ?(?P<quote>['"])
            (?P<secret>(?:\\.|(?!(?P=quote))[^\\\n])++)(?P=quote)""",
        # Unquoted, it ends at a space or the next setting, and leaves the sentence's punctuation.
        rf"""{_SETTING}=(?!{_NO_VALUE})
            (?P<secret>\{{[^{{}}]*+\}}
            |(?:(?!;[\w\ ]{{1,64}}=|&[\w.-]{{1,64}}=)\S)*[^\s;&'"`),.])""",
        r"\bBearer\ (?P<secret>[\w.~+/=-]{16,}+)",
        r"""Authorization['"]?:\ b?['"]?(?:Basic|Token)\ (?P<secret>[\w.~+/=-]{8,}+)""",
        # Prose and parsers put a word after these too, so the value must be long and have a digit.
        rf"""(?:{_SETTING}|token)['"]?\ ?[=:]\ ?['"]?
            (?=[a-z_+/-]{{0,64}}\d)(?P<secret>[\w~+/=-]{{16,}}+(?:\.[\w~+/=-]++)*+)""",
    )
]

_remembered: set[str] = set()


def remember_secret(value: str) -> None:
    """Have `mask_secrets` mask this value in this process, unless it is ordinary, as "true" is."""
    _remembered.add(value)


def mask_secrets(text: str) -> str:
    """The text with `***` for each secret. Mask a text before cutting or escaping it.

    Secrets are the values of environment variables with names such as `API_KEY`, remembered values,
    and credentials in URLs and connection strings. Short values, dates and paths are not secrets.
    """
    # Reading `os.environ` itself decodes every variable, which takes far longer than masking.
    environment = tuple(getattr(os.environ, "_data", os.environ).copy().items())
    text = _known_values(environment, frozenset(_remembered)).sub(_MASK, text)
    for place in _PLACES:
        text = place.sub(_mask_credential, text)
    return text


def _mask_credential(found: re.Match[str]) -> str:
    if not _is_credential(found):
        return found[0]
    start, end = found.span("secret")
    return found.string[found.start() : start] + _MASK + found.string[end : found.end()]


def _is_credential(found: re.Match[str]) -> bool:
    return "name" not in found.re.groupindex or _is_secret_name(found["name"])


def _is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    return name == "pwd" or bool(_SECRET_NAME.search(words) and not _ORDINARY_NAME.search(words))


@lru_cache(maxsize=1)
def _known_values(
    encoded: tuple[tuple[bytes, bytes], ...], remembered: frozenset[str]
) -> re.Pattern[str]:
    environment = [(os.fsdecode(name), os.fsdecode(value)) for name, value in encoded]
    secrets = {*remembered, *(value for name, value in environment if _is_secret_name(name))}
    # One key of a list, a line of a key file, or the token after "Bearer" may be quoted alone.
    pieces = [piece for secret in secrets for piece in re.split(r"[\s,]", secret)]
    secrets.update(piece for piece in pieces if len(piece) >= _DISTINCT)
    # So may the password in a variable of any name, such as DATABASE_URL.
    for value in (*remembered, *(value for _, value in environment)):
        for found in (found for place in _PLACES for found in place.finditer(value)):
            if _is_credential(found):
                secrets.update((found["secret"], unquote(found["secret"])))
    spellings = {
        spelling
        for secret in map(str.strip, secrets)
        if not _is_ordinary(secret)
        for once in _spellings(secret)
        for spelling in _spellings(once)  # As in the repr of an error that quotes JSON.
    }
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(_pattern, longest_first)) or "(?!)")


def _is_ordinary(value: str) -> bool:
    if len(value) < _SHORTEST or _ORDINARY_VALUE.fullmatch(value):
        return True
    # A key in base64 may start with a slash too, but it has capitals and names no folder.
    folder = re.match(r"(~|\.\.?)/|/[^/]+", value)
    return folder is not None and bool(folder[1] or value.islower() or os.path.isdir(folder[0]))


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
    if len(spelling) < _DISTINCT and (spelling.isalpha() or spelling.isdigit()):
        return rf"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})){spelling}(?![\w-])"
    return re.escape(spelling)
