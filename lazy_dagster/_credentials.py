"""What a secret looks like: by its name, by its value, or by its place in a text."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

Environment = tuple[tuple[bytes, bytes], ...]
_SHORTEST = 6  # Masking a shorter value would garble ordinary text, and so give it away.
DISTINCT = 16  # From this length, a value is unlikely to be part of anything else.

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
PLACES = [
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


def environment() -> Environment:
    """The variables as they are stored. Reading `os.environ` decodes each, which is far slower."""
    return tuple(getattr(os.environ, "_data", os.environ).copy().items())


def credentials_in(text: str) -> Iterator[str]:
    """The passwords and tokens in a URL or a connection string, as written and decoded."""
    for place in PLACES:
        for found in filter(is_credential, place.finditer(text)):
            yield from (found["secret"], unquote(found["secret"]))


def is_credential(found: re.Match[str]) -> bool:
    return "name" not in found.re.groupindex or is_secret_name(found["name"])


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    return name == "pwd" or bool(_SECRET_NAME.search(words) and not _ORDINARY_NAME.search(words))


def is_ordinary(value: str) -> bool:
    if len(value) < _SHORTEST or _ORDINARY_VALUE.fullmatch(value):
        return True
    # A key in base64 may start with a slash too, but it has capitals and names no folder.
    folder = re.match(r"(~|\.\.?)/|/[^/]+", value)
    return folder is not None and bool(folder[1] or value.islower() or os.path.isdir(folder[0]))
