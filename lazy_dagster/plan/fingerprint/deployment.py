"""What differs between two deployments of the same code: its folder, and its secrets."""

import marshal
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from lazy_dagster import _credentials

# Masking a setting by mistake costs nothing, but leaving it out of a fingerprint hides an edit.
# So a name such as GROUP_KEY or TOKEN_SYMBOL is not enough here.
SURELY_SECRET = re.compile(
    r"PASS(WORD|WD|PHRASE)|(API|ACCESS|PRIVATE|SECRET)_?KEY"
    r"|(SECRET|TOKEN|CREDENTIALS?|WEBHOOK(_URL)?|(^|_)(PASS|PWD|PW|PAT))_?\d*$",
    re.IGNORECASE,
)
_KEY_NAME = re.compile(r"(KEYS?|AUTH|AUTHORIZATION|SIG|SIGNATURE)_?\d*$|SECRET", re.IGNORECASE)
# These say which data to read, however random they look.
_CHOICE_NAME = re.compile(
    r"(BLOB|DATASET|DOC|DOCUMENT|FILE|FOLDER|MODEL|S3|SHEET|TABLE)S?_?KEY$"
    r"|(^|_)(BASE|BOS|CONTINUATION|EOS|MASK|NEXT|PAD|PAGE|QUOTE|SEP|START|STOP|SYNC|UNK)_?TOKEN$",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}", re.IGNORECASE)


class Deployment:
    """Puts a placeholder for each of the project's `folders` and the environment's secrets."""

    def __init__(self, folders: Sequence[str], environment: _credentials.Environment) -> None:
        self._placeholders = dict(_secrets(environment))
        self._secrets = frozenset(self._placeholders)
        self._folders = {
            spelling: f"\0folder {number}"
            for number, folder in reversed(list(enumerate(folders)))
            for spelling in (folder, _real(folder))
            if os.path.dirname(spelling) != spelling
        }
        self._placeholders |= self._folders
        self._encoded = [text.encode(errors="surrogatepass") for text in self._placeholders]

    def shows_in(self, dump: bytes) -> bool:
        """Whether marshalled data may hold any of it. Most does not, and this is quick."""
        return any(text in dump for text in self._encoded)

    def removed_from_dump(self, dump: bytes) -> bytes:
        if not self.shows_in(dump):
            return dump
        return marshal.dumps(self.removed_from(marshal.loads(dump)), 2)

    def removed_from(self, data: Any) -> Any:
        """Plain data with the placeholders in its text. A pair may be a name and its value."""
        if type(data) is bytes:
            text = data.decode(errors="surrogateescape")
            return self.removed_from(text).encode(errors="surrogateescape")
        if type(data) is str:
            if not any(text in data for text in self._placeholders):
                return data
            pattern = _pattern(self._secrets, tuple(self._folders))
            return pattern.sub(lambda found: self._placeholders[found[0]], data)
        if type(data) not in (list, tuple):
            return data
        match data:
            case (str(name), str(value)) if value in self._secrets and SURELY_SECRET.search(name):
                return type(data)((name, self._placeholders[value]))
        return type(data)(map(self.removed_from, data))


_real = lru_cache(maxsize=256)(os.path.realpath)


@lru_cache(maxsize=1)
def _secrets(environment: _credentials.Environment) -> dict[str, str]:
    """Each secret's placeholder names its variable, since a change to another one is an edit."""
    variables = [(os.fsdecode(name), os.fsdecode(value)) for name, value in environment]
    return {
        spelling: f"\0secret {name}"
        for name, value in sorted(variables, reverse=True)
        for secret in _secrets_in(name, value)
        if not _credentials.is_ordinary(secret)
        for data in [os.fsencode(secret)]
        for spelling in (secret, quote(data, safe=""), quote_plus(data))
    }


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if _is_secret(name, value):
        yield from (value, value.strip())
    for place in _credentials.PLACES:
        for found in place.finditer(value):
            if "name" not in place.groupindex or _is_secret(found["name"], found["secret"]):
                yield from (found["secret"], unquote(found["secret"]))


def _is_secret(name: str, value: str) -> bool:
    """Of a variable, or of a parameter in a URL."""
    if not _credentials.is_secret_name(name) or _CHOICE_NAME.search(name):
        return False
    is_key = _KEY_NAME.search(name) and _RANDOM.search(value) and "." not in value[-8:]
    return bool(SURELY_SECRET.search(name) or is_key)


@lru_cache(maxsize=16)
def _pattern(secrets: frozenset[str], folders: tuple[str, ...]) -> re.Pattern[str]:
    def pattern(text: str) -> str:
        if text in folders:
            return rf"(?<![\w.-]){re.escape(text)}(?![\w.-])"
        if len(text) >= _credentials.DISTINCT:
            return re.escape(text)
        if text.isalpha():  # The password "postgres" is also a user, a scheme and a word.
            return rf"(?<=:){text}(?=@)|(?<=(?i:password)=){text}\b"
        return rf"(?<![\w-]){re.escape(text)}(?![\w-])"

    return re.compile("|".join(map(pattern, sorted((*secrets, *folders), key=len, reverse=True))))
