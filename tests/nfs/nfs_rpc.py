"""ONC RPC records on TCP, for tests that are their own client or server."""

import socket
import struct
from contextlib import suppress

from harness import WAIT_LIMIT_S

LAST = 1 << 31
NFS = 100003
GETATTR = 1


def words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def opaque(content: bytes) -> bytes:
    return words(len(content)) + content + bytes(-len(content) % 4)


def call(xid: int, number: int = GETATTR, body: bytes = b"", program: int = NFS,
         version: int = 3) -> bytes:
    return words(xid, 0, 2, program, version, number, 0, 0, 0, 0) + body


def reply(xid: int, body: bytes = b"", status: int = 0) -> bytes:
    return words(xid, 1, 0, 0, 0, status) + body


class Stream:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        connection.settimeout(WAIT_LIMIT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        """A child that another test is starting may hold a copy, which close() would leave open."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def send(self, *records: bytes) -> None:
        self.socket.sendall(b"".join(words(LAST | len(record)) + record for record in records))

    def read(self, length: int) -> bytes:
        content = bytearray()
        while len(content) < length:
            if not (more := self.socket.recv(length - len(content))):
                raise ConnectionResetError
            content += more
        return bytes(content)

    def receive(self) -> bytes:
        (mark,) = struct.unpack(">I", self.read(4))
        assert mark & LAST
        return self.read(mark - LAST)
