"""Take a message apart into its subject, its text and its files, and lose none of them."""

import email.policy
import re
from contextlib import suppress
from email import errors
from email.message import EmailMessage
from functools import cache
from typing import Any, NamedTuple

import webencodings

from lazy_dagster.inbox.headers import MAX_HEAD
from lazy_dagster.inbox.renderings import Body, distinct

MAX_PARTS = 1_000
MAX_DEPTH = 20
MAX_PARSED_HEADER = 4_000
_DAMAGE = (
    errors.InvalidBase64CharactersDefect,
    errors.InvalidBase64LengthDefect,
    errors.MultipartInvariantViolationDefect,
)
# The charset label of an encoded word, or of a parameter such as filename*=.
_LABEL = re.compile(r"(?<==\?)[\w.:-]+(?=(?:\*[\w-]+)?\?[bBqQ]\?[^?]*\?=)|(?<=\*=)[\w.:-]+(?=')")
_QUOTED_OR_BARE_VALUE = re.compile(
    r'"[^"]*"|(?<=boundary=)([^\s";(),]+)|(?<=name=)([^\s";][^";]*)(?=;|$)', re.IGNORECASE
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class File(NamedTuple):
    name: str
    content_type: str
    content: bytes


def take_apart(raw: bytes) -> tuple[str, str, list[File]]:
    """The subject, text and files of a message, or a `ValueError` if it is past a limit.

    If any part does not decode cleanly, the last file is the whole message.
    """
    # Left to itself, the library parses a header anew each time that it looks at it.
    policy = email.policy.default.clone(header_factory=cache(email.policy.default.header_factory))
    mail: Any = email.message_from_bytes(raw, _Part, policy=policy)
    files: list[File] = []
    text = "\n".join(body.text for body in _read(mail, files) if body.text)
    defects = (defect for part in mail.walk() for defect in part.defects)
    subject = str(mail.get("Subject", ""))
    if "\ufffd" in subject + text or any(isinstance(defect, _DAMAGE) for defect in defects):
        files.append(File("original.eml", "message/rfc822", raw))
    return subject, text, files


def _read(part: Any, files: list[File]) -> list[Body]:
    """The body parts in a part. The files in it are added to `files`."""
    kind = part.declared_type()
    if part.is_multipart():
        inner = [_read(each, files) for each in part.get_payload()]
        kept = distinct(inner) if kind == "multipart/alternative" else inner
        return [body for bodies in kept for body in bodies]
    content, name = part.get_payload(decode=True), part.get_filename("")
    # A multipart whose boundary never comes is one piece of text.
    is_text = kind in ("text/plain", "text/html") or kind.startswith("multipart/")
    is_body = is_text and not (part.get_content_disposition() or "").startswith("attachment")
    if name or not is_body:
        files.append(File(name, kind, content))
    if not is_body:
        return []
    text = content.decode(_codec(part.get_content_charset("")), "replace")
    text = _SURROGATE.sub("\ufffd", text).removeprefix("\ufeff").replace("\r\n", "\n")
    return [Body(text, is_html=kind == "text/html")]


def _codec(label: str) -> str:
    """The codec for a charset label: what it means to a browser, else to Python, else UTF-8."""
    # Only Python's own UTF-16 reads a byte-order mark.
    known = None if label.lower() == "utf-16" else webencodings.lookup(label)
    for name in (known.codec_info.name if known else label, label):
        with suppress(LookupError, ValueError):
            b"\xff".decode(name, "replace")  # This also turns away codecs that are no charsets.
            return str(name)
    return "utf-8"


def _quoted(found: re.Match[str]) -> str:
    """Scripts leave quotes out, and the parser would cut such a value at a space or a "="."""
    return f'"{found[0].rstrip()}"' if found.lastindex else found[0]


class _Part(EmailMessage):
    """Stops the parser at the limits, past which its time grows faster than the message."""

    def __init__(self, policy: Any = None) -> None:
        super().__init__(policy)
        self.root, self.depth, self.parts, self.characters = self, 0, 1, 0

    def declared_type(self) -> str:
        """The type alone, without a comment or a parameter that lacks its semicolon."""
        written = super().get_content_type()
        found = re.search(r"[^\s,()]+/[^\s,()]+", written)
        return found[0] if found else written

    def get_content_type(self) -> str:
        """The parser would take a forwarded message apart, and its bytes would not come back."""
        kind = self.declared_type()
        return "application/octet-stream" if kind.startswith("message/") else kind

    def attach(self, payload: Any) -> None:
        payload.root, payload.depth = self.root, self.depth + 1
        self.root.parts += 1
        if self.root.parts > MAX_PARTS or payload.depth > MAX_DEPTH:
            raise ValueError(f"a message has at most {MAX_PARTS:,} parts, {MAX_DEPTH} deep")
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        self.root.characters += len(name) + len(value)
        if self.root.characters > MAX_HEAD:
            raise ValueError(f"a message has at most {MAX_HEAD:,} characters of headers")
        if len(value) > MAX_PARSED_HEADER and name.lower().startswith(("content-", "subject")):
            raise ValueError(f"the header {name!r:.40} has over {MAX_PARSED_HEADER:,} characters")
        value = re.sub(r"[\r\n]", "", value).strip()
        if name.lower() in ("content-type", "content-disposition"):
            value = _QUOTED_OR_BARE_VALUE.sub(_quoted, value)
            value = re.sub(r"(?<!/)\*+$", "", value)  # The parser fails on a header cut off at "*".
        super().set_raw(name, _LABEL.sub(lambda label: _codec(label[0]), value))
