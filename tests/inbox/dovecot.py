"""A Dovecot 2.3 server of the test's own, on loopback, with everything in one folder."""

import grp
import imaplib
import json
import os
import pwd
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from lazy_dagster.inbox import Imap

PASSWORD = 'pä"ss\\w0rd-of-the-desk'
ASCII_PASSWORD = 'an "old" w0rd\\'
CONFIG = """
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/log
protocols = imap
listen = 127.0.0.1
ssl = required
ssl_cert = <{root}/cert.pem
ssl_key = <{root}/key.pem
auth_failure_delay = 0
default_internal_user = {internal}
default_internal_group = {group}
default_login_user = {login}
first_valid_uid = 1
mail_location = maildir:{root}/mail
auth_mechanisms = plain xoauth2
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {root}/oauth2.conf
}}
passdb {{
  driver = passwd-file
  mechanisms = plain
  args = {root}/users
}}
userdb {{
  driver = static
  args = uid={owner.pw_uid} gid={owner.pw_gid} home={root}/mail
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {starttls}
  }}
  inet_listener imaps {{
    port = {tls}
  }}
}}
"""


OAUTH2 = """
introspection_url = http://127.0.0.1:{port}/
introspection_mode = auth
username_attribute = username
active_attribute = active
active_value = true
"""


class Introspection(BaseHTTPRequestHandler):
    """The endpoint at which Dovecot asks whose a token is."""

    def do_GET(self):
        user = self.server.tokens.get(self.headers["Authorization"].removeprefix("Bearer "))
        body = json.dumps({"active": str(bool(user)).lower(), "username": user or "desk"}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Dovecot:
    def __init__(self, root):
        self.root, self.cafile = root, str(root / "cert.pem")
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            self.ports = {"tls": a.getsockname()[1], "starttls": b.getsockname()[1]}
        # Dovecot refuses to run its services as root.
        users = ["nobody", "dovecot", "dovenull"] if os.getuid() == 0 else None
        owner, internal, login = map(pwd.getpwnam, users or [pwd.getpwuid(os.getuid()).pw_name] * 3)
        root.chmod(0o755)
        (root / "mail").mkdir()
        os.chown(root / "mail", owner.pw_uid, owner.pw_gid)
        accounts = f"desk:{{PLAIN}}{PASSWORD}\nops:{{PLAIN}}{ASCII_PASSWORD}\n"
        (root / "users").write_text(accounts, encoding="utf-8")
        (root / "users").chmod(0o644)
        names = {"internal": internal.pw_name, "login": login.pw_name}
        group = grp.getgrgid(internal.pw_gid).gr_name
        config = CONFIG.format(root=root, owner=owner, group=group, **names, **self.ports)
        (root / "dovecot.conf").write_text(config)
        self.issuer = HTTPServer(("127.0.0.1", 0), Introspection)
        self.tokens = self.issuer.tokens = {}
        threading.Thread(target=self.issuer.serve_forever, args=[0.05], daemon=True).start()
        (root / "oauth2.conf").write_text(OAUTH2.format(port=self.issuer.server_port))
        (root / "oauth2.conf").chmod(0o644)
        certify = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        )
        subprocess.run(certify.split(), cwd=root, check=True, capture_output=True)

    def start(self):
        program = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "These tests need Dovecot (Debian's dovecot-imapd)."
        command = [program, "-F", "-c", self.root / "dovecot.conf"]
        self.process = subprocess.Popen(command, start_new_session=True)
        for _ in range(300):
            assert self.process.poll() is None, "Dovecot did not start."
            with suppress(ConnectionError), self.client():
                return
            time.sleep(0.1)
        raise TimeoutError((self.root / "log").read_text())

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def client(self):
        context = ssl.create_default_context(cafile=self.cafile)
        with imaplib.IMAP4_SSL("127.0.0.1", self.ports["tls"], ssl_context=context) as client:
            client.authenticate("PLAIN", lambda _: f"\0desk\0{PASSWORD}".encode())
            yield client

    def deliver(self, *messages, folder="INBOX"):
        with self.client() as client:
            for raw in messages:
                assert client.append(folder, None, None, raw)[0] == "OK"

    def mailbox(self, password=PASSWORD, security="tls", user="desk", **options):
        options = {"port": self.ports[security], "cafile": self.cafile, **options}
        return Imap("127.0.0.1", user, password, security=security, **options)
