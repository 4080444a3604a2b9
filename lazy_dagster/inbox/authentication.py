"""Read a receiver's `Authentication-Results` header (RFC 8601)."""

import re
from collections.abc import Collection

_COMMENT_TOKEN = re.compile(r"\\.|[()]|[^\\()]+", re.DOTALL)
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[(;]|[^"\\();]+', re.DOTALL)


def vouches_for(header: str, domain: str, receivers: Collection[str]) -> bool:
    """Whether one of `receivers` wrote this, and found that the message comes from `domain`.

    That takes a DMARC pass for the domain or, where DMARC gave no result, a valid DKIM signature of
    that very domain. SPF alone checks the envelope, which says nothing of `From`.
    """
    (receiver, *_), *results = _clauses(header) or [[""]]
    if receiver not in receivers:
        return False
    dmarc = [words for words in results if words[0].startswith("dmarc=")]
    if [words[0] for words in dmarc] not in ([], ["dmarc=none"]):
        # A receiver gives one result. A second came in with text that it copied from the sender.
        only, *others = dmarc
        return not others and only[0] == "dmarc=pass" and _domains(only, "header.from") == [domain]
    signers = (
        _domains(words, "header.d") or _domains(words, "header.i")
        for words in results
        if words[0] == "dkim=pass"
    )
    return [domain] in signers


def _domains(words: list[str], name: str) -> list[str]:
    values = (word.partition("=")[2] for word in words if word.startswith(f"{name}="))
    return [value.rpartition("@")[2] for value in values]


def _clauses(header: str) -> list[list[str]]:
    """The words between semicolons, in lower case and without comments; none if malformed.

    Comments and quoted strings hold the sender's own text, so they must never read as results.
    """
    clauses: list[list[str]] = [[]]
    position = depth = 0
    while token := (_COMMENT_TOKEN if depth else _TOKEN).match(header, position):
        text, position = token[0], token.end()
        if depth or text == "(":
            depth += (text == "(") - (text == ")")
            clauses[-1].append(" ")
        elif text == ";":
            clauses.append([])
        elif text.startswith('"'):
            clauses[-1].append(text[1:-1] if re.fullmatch(r'"[\w.@-]*"', text) else "?")
        else:
            clauses[-1].append(text)
    if depth or position < len(header):
        return []
    # As bytes, so that only ASCII is folded and only ASCII spaces part words.
    split = ("".join(clause).encode(errors="replace").lower().split() for clause in clauses)
    return [[word.decode() for word in words] or [""] for words in split]
