"""A relay between a client and one of our loopback servers, which a test can break."""

import select
import socket
import threading
from contextlib import suppress

from tests.cluster.servers import HOST


class Wire:
    """While `is_down`, it hangs up on everyone. New connections go to the port `target`."""

    def __init__(self, port):
        self.target, self._listener = port, socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.is_down, self.faults, self.first_lines = False, [], []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, marker, *, delivered, then=lambda: None, answer=lambda real: b""):
        """Hang up at the next request that holds `marker`, with or without passing it on.

        The client gets `answer(the start of the real one)` first.
        """
        self.faults.append((marker, delivered, then, answer))

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with client, suppress(OSError), socket.create_connection((HOST, self.target)) as server:
            while not self.is_down:
                for end in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)) or self.is_down:
                        return
                    if end is client:
                        self.first_lines.append(data[:300].partition(b"\r\n")[0])
                    if end is client and self.faults and self.faults[0][0] in data:
                        self._break(client, server, data)
                        return
                    (server if end is client else client).sendall(data)

    def _break(self, client, server, request):
        _, delivered, then, answer = self.faults.pop(0)
        if delivered:
            server.sendall(request)
        client.sendall(answer(server.recv(1 << 14) if delivered else b""))
        server.close()
        then()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.is_down = True
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
