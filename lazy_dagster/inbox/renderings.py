"""Which renderings of one body (`multipart/alternative`) have something of their own to say."""

import html
import re
from typing import NamedTuple

_UNSEEN = re.compile(
    r"<!--.*?(?:-->|$)|<(style|script|title)\b.*?(?:</\1\s*>|$)", re.IGNORECASE | re.DOTALL
)
_INLINE_TAG = re.compile(r"</?(?:a|b|i|u|em|strong|font|span|wbr)(?=[\s/>])[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"<[a-z/!?][^<>]*>", re.IGNORECASE)
_LINK = re.compile(r"""\shref\s*=\s*["']?(https?://[^\s"'<>]+)""", re.IGNORECASE)
_ADDRESS = re.compile(r"""(?:https?://)?([^\s"'<>()\[\]*]+)""", re.IGNORECASE)
# A number with its sign, a word, or a symbol such as a currency's. Renderings differ in the rest.
_TERM = re.compile(r"-?\d+(?:[.,'\u2019]\d+)*|[^\W\d_]+|[$%\xa2-\xa5\u20a0-\u2bff]")


class Body(NamedTuple):
    text: str
    is_html: bool


def distinct(renderings: list[list[Body]]) -> list[list[Body]]:
    """The plain rendering, and then each other one unless the plain one says all that it does."""
    filled = (bodies for bodies in renderings if any(body.text.strip() for body in bodies))
    ordered = sorted(filled, key=lambda bodies: any(body.is_html for body in bodies))
    return ordered[:1] + [other for other in ordered[1:] if not _covers(ordered[0], other)]


def _covers(kept: list[Body], other: list[Body]) -> bool:
    """Whether `kept` has every term of `other`, in the same order, and each of its web links."""
    remaining, links = iter(_terms(kept)), _links([body for body in other if body.is_html])
    return all(term in remaining for term in _terms(other)) and links <= _links(kept)


def _links(bodies: list[Body]) -> set[str]:
    """The targets of links. In plain text any word may be one, with or without its scheme."""
    texts = (
        html.unescape(" ".join(_LINK.findall(body.text))) if body.is_html else body.text
        for body in bodies
    )
    return {found.rstrip("/.,;:!?") for text in texts for found in _ADDRESS.findall(text)}


def _terms(bodies: list[Body]) -> list[str]:
    shown = (_shown(body.text) if body.is_html else body.text for body in bodies)
    return _TERM.findall(" ".join(shown).casefold())


def _shown(markup: str) -> str:
    """The text that HTML shows. An inline tag may stand in the middle of a word or a number."""
    return html.unescape(_TAG.sub(" ", _INLINE_TAG.sub("", _UNSEEN.sub("", markup))))
