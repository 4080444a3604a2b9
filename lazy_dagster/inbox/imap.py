"""A folder on an IMAP server, read over TLS."""

import imaplib
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from pydantic import SecretBytes, SecretStr

from lazy_dagster.inbox.mailbox import Item, MailboxError

_PORTS = {"tls": 993, "starttls": 143}
_FAILURES = (imaplib.IMAP4.error, OSError)


class Imap:
    """Reads `folder` without changing it: no flag is set, and nothing is moved or deleted.

    `password` is text, or a function that is called at each login. The connection is always
    encrypted and the certificate checked, against the system's authorities or those in `cafile`.
    """

    def __init__(
        self,
        host: str,
        user: str,
        password: str | Callable[[], str],
        *,
        folder: str = "INBOX",
        security: Literal["tls", "starttls"] = "tls",
        port: int | None = None,
        cafile: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        if security not in _PORTS:
            raise ValueError(f'security is "tls" or "starttls", not {security!r}.')
        if not (folder.isascii() and folder.isprintable()):
            raise ValueError(f"Give the folder {folder!r} as the server lists it, in IMAP's UTF-7.")
        self.host, self.user, self.folder, self.port = host, user, folder, port or _PORTS[security]
        self.security, self.cafile, self.timeout = security, cafile, timeout
        self._password = password if callable(password) else SecretStr(password)

    def __repr__(self) -> str:
        return f"imap://{quote(self.user, safe='')}@{self.host}:{self.port}/{quote(self.folder)}"

    def __fingerprint__(self) -> str:
        return repr(self)

    @contextmanager
    def open(self) -> Iterator[list[Item]]:
        with self._explained("connect"):
            client = self._connect()
        try:
            with self._explained("open the folder"):
                if self.security == "starttls":
                    client.starttls(self._tls())
                self._log_in(client)
                items = self._list(client)
            yield items
        finally:
            with suppress(*_FAILURES):
                client.socket().settimeout(1)  # It may be the server's silence that ended this.
                client.logout()
            with suppress(OSError):
                client.shutdown()

    def _tls(self) -> ssl.SSLContext:
        # Left to itself, imaplib would accept any certificate.
        return ssl.create_default_context(cafile=self.cafile)

    def _connect(self) -> imaplib.IMAP4:
        if self.security == "starttls":
            return imaplib.IMAP4(self.host, self.port, self.timeout)
        return imaplib.IMAP4_SSL(
            self.host, self.port, ssl_context=self._tls(), timeout=self.timeout
        )

    def _log_in(self, client: imaplib.IMAP4) -> None:
        password = self._password
        secret = password if isinstance(password, SecretStr) else SecretStr(password())
        # The cause is dropped: a server's reply or an encoding error may quote the password.
        with suppress(*_FAILURES, ValueError):
            if "AUTH=PLAIN" in client.capabilities:
                plain = SecretBytes(f"\0{self.user}\0{secret.get_secret_value()}".encode())
                client.authenticate("PLAIN", lambda _: plain.get_secret_value())
            elif (self.user + secret.get_secret_value()).isprintable():
                client.login(_quoted(self.user), secret.get_secret_value())
        if client.state != "AUTH":
            raise MailboxError(f"{self}: the login failed. Check the user and the password.")

    def _list(self, client: imaplib.IMAP4) -> list[Item]:
        _ok(client.select(_quoted(self.folder), readonly=True))
        # A UID names a message only for as long as the folder's UIDVALIDITY stays the same.
        validity = client.response("UIDVALIDITY")[1][-1]
        if not validity:
            raise imaplib.IMAP4.error("the server gave no UIDVALIDITY")
        found = b" ".join(filter(None, _ok(client.uid("SEARCH", "UNDELETED"))))
        place = f"{self};UIDVALIDITY={int(validity)}/;UID="
        uids = sorted(map(int, found.split()))
        return [Item(f"{place}{uid}", partial(self._read, client, uid)) for uid in uids]

    def _read(self, client: imaplib.IMAP4, uid: int, limit: int) -> bytes:
        with self._explained(f"read message {uid}"):
            replies = _ok(client.uid("FETCH", str(uid), f"(BODY.PEEK[]<0.{limit}>)"))
            # News of other messages' flags may come along, but only a body is a pair.
            bodies: list[bytes] = [reply[1] for reply in replies if isinstance(reply, tuple)]
            if len(bodies) != 1 or not bodies[0]:
                raise imaplib.IMAP4.error("it is gone or empty")
            return bodies[0]

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise MailboxError(f"{self}: could not {action}: {error}") from error


def _ok(response: tuple[str, list[Any]]) -> list[Any]:
    status, data = response
    if status != "OK":
        raise imaplib.IMAP4.error(f"the server said {status} {data[-1].decode(errors='replace')}")
    return data


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))
