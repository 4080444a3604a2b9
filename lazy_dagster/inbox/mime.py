"""Take a message apart into its subject, its text and its files, and lose none of them."""

import email.policy
import re
from email import errors
from email.header import decode_header
from email.message import Message
from typing import Any, NamedTuple

from w3lib.encoding import html_to_unicode, resolve_encoding

from lazy_dagster.inbox.headers import MAX_HEAD
from lazy_dagster.inbox.renderings import Body, distinct

MAX_PARTS = 1_000
MAX_DEPTH = 20
MAX_PARSED_HEADER = 4_000
_AS_WRITTEN: Any = email.policy.default.clone(header_factory=lambda name, value: value.strip())
_DAMAGE = (
    errors.InvalidBase64CharactersDefect,
    errors.InvalidBase64LengthDefect,
    errors.MultipartInvariantViolationDefect,
    errors.UndecodableBytesDefect,
)
_WORD = r"=\?[\w.:*-]+\?(?:q\?[ ->@-~]*|b\?(?:[a-z\d+/]{4})*(?:[a-z\d+/]{2,3})?=*)\?="
_ENCODED_WORD = re.compile(rf"({_WORD})(?:\s+(?={_WORD}))?", re.ASCII | re.IGNORECASE)
_VALUE = re.compile(r'(?i)"(?:\\.|[^"\\])*"|(?:(?<=boundary=)|(?<=charset=))[^\s";(),]+')


class File(NamedTuple):
    name: str
    content_type: str
    content: bytes


def take_apart(raw: bytes) -> tuple[str, str, list[File]]:
    """The subject, text and files of a message, or a `ValueError` if it is past a limit.

    If any part does not decode cleanly, the last file is the whole message.
    """
    mail: Any = email.message_from_bytes(raw, _Part, policy=_AS_WRITTEN)
    files: list[File] = []
    subject = mail.header_text(mail.get("Subject", ""))
    text = "\n".join(body.text for body in _read(mail, files) if body.text)
    if any(isinstance(defect, _DAMAGE) for part in mail.walk() for defect in part.defects):
        files.append(File("original.eml", "message/rfc822", raw))
    return subject, text, files


def _read(part: Any, files: list[File]) -> list[Body]:
    """The body parts in a part. The files in it are added to `files`."""
    kind = part.declared_type()
    if part.is_multipart():
        inner = [_read(each, files) for each in part.get_payload()]
        kept = distinct(inner) if kind == "multipart/alternative" else inner
        return [body for bodies in kept for body in bodies]
    # `filename*=` has every character, and the library lists it after `filename=`.
    given = dict(part.get_params([]) + part.get_params([], "Content-Disposition"))
    name = part.header_text(given.get("filename", given.get("name", ""))).strip()
    content = part.get_payload(decode=True)
    # A multipart whose boundary never comes is one piece of text.
    is_text = kind in ("text/plain", "text/html") or kind.startswith("multipart/")
    is_body = is_text and not (part.get_content_disposition() or "").startswith("attachment")
    if name or not is_body:
        files.append(File(name, kind, content))
    if not is_body:
        return []
    text = part.text(content, part.get_content_charset()).replace("\r\n", "\n")
    return [Body(text, is_html=kind == "text/html")]


class _Part(Message):
    """Stops the parser at the limits, past which its time grows faster than the message."""

    def __init__(self, policy: Any = None) -> None:
        super().__init__(policy)
        self.root, self.depth, self.parts, self.characters = self, 0, 1, 0

    def text(self, content: bytes, label: str | None) -> str:
        """Bytes as a browser reads them. Those that their label does not explain are a defect."""
        charset = resolve_encoding(label or "utf-8")
        _, text = html_to_unicode(f"charset={charset or 'utf-8'}", content)
        if not charset or "\ufffd" in text or (label == "us-ascii" and not content.isascii()):
            self.defects.append(errors.UndecodableBytesDefect())
        return text

    def header_text(self, value: Any) -> str:
        """The text of a header, or of a parameter, which may come with a charset and a language."""
        label, _, written = value if isinstance(value, tuple) else ("", "", value)
        content = written.encode("latin-1", "surrogateescape")  # The bytes, as they came.
        text = self.text(content, label and self.header_text(label))
        return _ENCODED_WORD.sub(self._word_text, text)

    def _word_text(self, word: re.Match[str]) -> str:
        ((content, label),) = decode_header(word[1])
        return self.text(content, str(label).partition("*")[0])

    def declared_type(self) -> str:
        """The type alone, without a comment or a parameter that lacks its semicolon."""
        found = re.search(r"[\w.+-]+/[\w.+*-]+", super().get_content_type())
        return found[0] if found else "application/octet-stream"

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
        if name.lower() in ("content-type", "content-disposition"):
            # The parser would take what stands beside a value for a part of it, and it fails on
            # `name*=` beside `name*0=`.
            value = re.sub(r"(;\s*\w+)\*(?=[\s=;]|$)", r"\1*0*", _VALUE.sub(r"\g<0>;", value))
        super().set_raw(name, value)
