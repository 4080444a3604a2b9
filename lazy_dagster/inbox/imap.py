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
_SASL = {"password": ("PLAIN", "\0{}\0{}"), "token": ("XOAUTH2", "user={}\1auth=Bearer {}\1\1")}
_NOTHING = SecretBytes(b"")
_FAILURES = (imaplib.IMAP4.error, OSError)


class Imap:
    """Reads `folder` without changing it: no flag is set, and nothing is moved or deleted.

    Give a `password`, as text or a function, or a function that returns an OAuth 2 access `token`.
    A function is called at each login. The connection is always encrypted and the certificate
    checked, against the system's authorities or those in `cafile`.
    """

    def __init__(
        self,
        host: str,
        user: str,
        password: str | Callable[[], str] | None = None,
        *,
        token: Callable[[], str] | None = None,
        folder: str = "INBOX",
        security: Literal["tls", "starttls"] = "tls",
        port: int | None = None,
        cafile: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        secret = token if password is None else password
        if secret is None or (token is not None and (password is not None or not callable(token))):
            raise ValueError("Give either a password, or token=, a function that gets a new token.")
        if security not in _PORTS:
            raise ValueError(f'security is "tls" or "starttls", not {security!r}.')
        if not (folder.isascii() and folder.isprintable()):
            raise ValueError(f"Give the folder {folder!r} as the server lists it, in IMAP's UTF-7.")
        self.host, self.user, self.folder, self.port = host, user, folder, port or _PORTS[security]
        self.security, self.cafile, self.timeout = security, cafile, timeout
        self._secret = secret if callable(secret) else SecretStr(secret)
        self._kind = "token" if token else "password"

    def __repr__(self) -> str:
        return f"imap://{quote(self.user, safe='')}@{self.host}:{self.port}/{quote(self.folder)}"

    def __fingerprint__(self) -> str:
        return repr(self)

    @contextmanager
    def open(self) -> Iterator[list[Item]]:
        with self._explained("connect"):
            # Left to itself, imaplib would accept any certificate.
            tls = ssl.create_default_context(cafile=self.cafile)
            client = (
                imaplib.IMAP4(self.host, self.port, self.timeout)
                if self.security == "starttls"
                else imaplib.IMAP4_SSL(self.host, self.port, ssl_context=tls, timeout=self.timeout)
            )
        try:
            with self._explained("open the folder"):
                if self.security == "starttls":
                    client.starttls(tls)
                self._log_in(client)
                items = self._list(client)
            yield items
        finally:
            with suppress(*_FAILURES):
                client.socket().settimeout(1)  # It may be the server's silence that ended this.
                client.logout()
            with suppress(OSError):
                client.shutdown()

    def _log_in(self, client: imaplib.IMAP4) -> None:
        source = self._secret
        try:
            secret = source if isinstance(source, SecretStr) else SecretStr(source())
        except Exception as error:
            problem = f"the function that gets the {self._kind} raised {type(error).__name__}"
            raise MailboxError(f"{self}: {problem}.") from error
        mechanism, form = _SASL[self._kind]
        offered = f"AUTH={mechanism}" in client.capabilities
        if self._kind == "token" and not offered:
            raise MailboxError(f"{self}: the server offers no OAuth 2 login ({mechanism}).")
        # The cause is dropped: a server's reply or an encoding error may quote the secret.
        with suppress(*_FAILURES, ValueError):
            if offered:
                proof = SecretBytes(form.format(self.user, secret.get_secret_value()).encode())
                unsent = iter([proof])  # After refusing a token, a server awaits an empty line.
                client.authenticate(mechanism, lambda _: next(unsent, _NOTHING).get_secret_value())
            elif (self.user + secret.get_secret_value()).isprintable():
                client.login(_quoted(self.user), secret.get_secret_value())
        if client.state != "AUTH":
            raise MailboxError(f"{self}: the login failed. Check the user and the {self._kind}.")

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
