"""Take a message apart into its subject, its text and its files, and lose none of them.

`email` finds the parts, and fast-mail-parser turns bytes into text under the labels that mail
really bears. Its own splitting drops bytes without a word, such as a raw € in quoted-printable.
"""

import email.policy
import html
import re
from email import errors
from email.message import Message
from typing import Any, NamedTuple

from fast_mail_parser import parse_email

from lazy_dagster.inbox.headers import MAX_HEAD

MAX_PARTS = 1_000
MAX_DEPTH = 20
MAX_PARSED_HEADER = 4_000
_BAD_BASE64 = (errors.InvalidBase64CharactersDefect, errors.InvalidBase64LengthDefect)
_MARKUP = re.compile(r"<style[^<]*|<[^<>]*>", re.IGNORECASE)


class File(NamedTuple):
    name: str
    content_type: str
    content: bytes


def take_apart(raw: bytes) -> tuple[str, str, list[File]]:
    """The subject, text and files of a message, or a `ValueError` if it is past a limit.

    If any part does not decode cleanly, the last file is the whole message.
    """
    mail: Any = email.message_from_bytes(raw, _Part)
    files: list[File] = []
    text = _read(mail, files)
    defects = (defect for part in mail.walk() for defect in part.defects)
    if "\ufffd" in text or any(isinstance(defect, _BAD_BASE64) for defect in defects):
        files.append(File("original.eml", "message/rfc822", raw))
    return _header_text(mail.get("Subject", "")), text, files


def _read(part: Any, files: list[File]) -> str:
    """The text of a part. The files in it are added to `files`."""
    kind = part.declared_type()
    if part.is_multipart():
        texts = [text for inner in part.get_payload() if (text := _read(inner, files))]
        return "\n".join(_distinct(texts) if kind == "multipart/alternative" else texts)
    content, name = part.get_payload(decode=True), _header_text(part.get_filename(""))
    # A multipart whose boundary never comes is one piece of text.
    is_text = kind in ("text/plain", "text/html") or kind.startswith("multipart/")
    is_body = is_text and part.get_content_disposition() != "attachment"
    if name or not is_body:
        files.append(File(name, kind, content))
    if not is_body:
        return ""
    label = (part.get_content_charset("").split() or ["utf-8"])[0]
    (text,) = parse_email(
        f"Content-Type: text/plain; charset={label}\n\n".encode() + content
    ).text_plain
    return text.replace("\r\n", "\n")


def _distinct(renderings: list[str]) -> list[str]:
    """The plainest rendering, and any other whose words are mostly new, as behind a stub."""
    ordered = sorted(filter(str.strip, renderings), key=lambda text: "</" in text)
    kept, seen = ordered[:1], _words("".join(ordered[:1]))
    for text in ordered[1:]:
        words = _words(html.unescape(_MARKUP.sub(" ", text)))
        if len(words - seen) > len(words & seen):
            kept.append(text)
    return kept


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _header_text(value: str) -> str:
    """`email` joins a character that two encoded words share, but knows fewer charset labels."""
    text = str(email.policy.default.header_factory("Subject", value))
    if re.search("[\x80-\x9f\ufffd]", text):
        return parse_email(f"Subject: {value}\n\n").subject
    return text


class _Part(Message):
    """Stops the parser at the limits, past which its time grows faster than the message."""

    def __init__(self, policy: Any = email.policy.compat32) -> None:
        super().__init__(policy)
        self.root, self.depth, self.parts, self.characters = self, 0, 1, 0

    def declared_type(self) -> str:
        return super().get_content_type().split()[0]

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
        written = value.encode(errors="surrogateescape").decode(errors="replace")
        super().set_raw(name, re.sub(r"[\r\n]", "", written).strip())
