"""Read the `Authentication-Results` headers (RFC 8601) that a trusted receiver wrote."""

import re
from collections.abc import Collection, Iterable

MICROSOFT_365 = "microsoft365"  # What stands in `receivers` for a header that begins with no name.
_COMMENT_TOKEN = re.compile(r"\\.|[()]|[^\\()]+", re.DOTALL)
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[(;]|[^"\\();]+', re.DOTALL)
_IP_ADDRESS = re.compile(
    r"(?:IPv6:)?((?:[\da-f]{0,4}:){1,7}:[\da-f:.]*|(?:[\da-f]{1,4}:){7}|::1\b)"
    r"|(\d{1,3}(?:\.\d{1,3}){3})",
    re.IGNORECASE,
)
# Microsoft's own servers, other than those that take mail in from outside.
_WITHIN_MICROSOFT = re.compile(
    r"(?!.*\.mail\.protection\.).*\.(outlook\.(com|cn)|office365\.(com|us)|exchangelabs\.com)"
)
_PRIVATE = re.compile(r"(127|10|192\.168|172\.(1[6-9]|2\d|3[01]))\.|::1$")
_NO_DMARC_POLICY = (["dmarc=none"], ["dmarc=bestguesspass"])

Trace = Iterable[tuple[str, str]]
"""A message's `received` and `authentication-results` headers, from the top down."""


def is_authenticated(trace: Trace, domain: str, receivers: Collection[str]) -> bool:
    """Whether one of `receivers` found that the message comes from `domain`.

    That takes a DMARC pass for the domain or, where DMARC gave no result, a valid DKIM signature of
    that very domain. SPF alone checks the envelope, which says nothing of `From`.
    """
    results = _trusted_results(trace, receivers)
    dmarc = [words for words in results if words[0].startswith("dmarc=")]
    if dmarc and [words[0] for words in dmarc] not in _NO_DMARC_POLICY:
        # A receiver gives one result. A second came in with text that it copied from the sender.
        only, *others = dmarc
        return not others and only[0] == "dmarc=pass" and _domains(only, "header.from") == [domain]
    signers = (
        _domains(words, "header.d") or _domains(words, "header.i")
        for words in results
        if words[0] == "dkim=pass"
    )
    return [domain] in signers


def _trusted_results(trace: Trace, receivers: Collection[str]) -> list[list[str]]:
    """The results in the topmost header, and in those below it that the sender cannot have written.

    Whatever lies below the `Received` line of the server that took the message in may have come
    with it. A lower header adds only the methods that no higher one has reported.
    """
    lines = iter(trace)
    above: list[str] = []
    for name, value in lines:
        if name != "received":
            break
        above.append(value)
    else:
        return []
    first, *results = _clauses(value) or [[""]]
    if "=" in first[0]:
        # No receiver strips a header for having no name, so its place must show whose it is.
        trusted = MICROSOFT_365 in receivers and all(map(_is_within_microsoft, above))
        return [first, *results] if trusted else []
    if first[0] == MICROSOFT_365 or first[0] not in receivers:
        return []
    if results in ([], [["none"]]) or not all(map(_is_local_delivery, above)):
        return results
    for name, value in lines:
        receiver, *clauses = _clauses(value) or [[""]]
        if name == "received" or receiver[0] != first[0]:
            break
        reported = {words[0].partition("=")[0] for words in results}
        results += [words for words in clauses if words[0].partition("=")[0] not in reported]
    return results


def _is_within_microsoft(received: str) -> bool:
    servers = re.findall(r"(?:^| )by ([\w.-]+)", received.lower())
    return bool(servers) and all(map(_WITHIN_MICROSOFT.fullmatch, servers))


def _is_local_delivery(received: str) -> bool:
    """Whether a `Received` line is a hand-over within the receiver: over loopback, or by LMTP."""
    addresses = ["".join(found) for found in _IP_ADDRESS.findall(received)]
    if re.search(r" by [^<]*\bLMTP", received):
        return all(map(_PRIVATE.match, addresses))
    return bool(addresses) and all(re.match(r"127\.|::1$", address) for address in addresses)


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
