"""An NBD client that sends whatever it is told to, right or wrong."""

import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, field

from harness import WAIT_LIMIT_S

KIB, MIB = 1 << 10, 1 << 20

EXPORT_NAME, ABORT, LIST, STARTTLS, INFO, GO, STRUCTURED = 1, 2, 3, 5, 6, 7, 8
LIST_CONTEXTS, SET_CONTEXTS = 9, 10
ACK, SERVER, INFORMATION, CONTEXT = 1, 2, 3, 4
UNSUPPORTED, POLICY, INVALID, UNKNOWN, TOO_BIG = (1 << 31 | code for code in (1, 2, 3, 6, 9))

READ, WRITE, DISC, FLUSH, TRIM, CACHE, ZERO, STATUS = range(8)
FUA, NO_HOLE, DONT_FRAGMENT, ONLY_ONE = 1, 2, 4, 8
EPERM, EIO, EINVAL, ENOSPC, EOVERFLOW, ESHUTDOWN = 1, 5, 22, 28, 75, 108
ALLOCATION = b"base:allocation"


def string(text: bytes) -> bytes:
    return struct.pack(">I", len(text)) + text


def export(name: bytes = b"", *wanted: int) -> bytes:
    return string(name) + struct.pack(f">H{len(wanted)}H", len(wanted), *wanted)


def queries(*texts: bytes, name: bytes = b"") -> bytes:
    return string(name) + struct.pack(">I", len(texts)) + b"".join(map(string, texts))


@dataclass
class Reply:
    command: int
    offset: int
    length: int
    error: int = 0
    chunks: dict[int, bytes] = field(default_factory=dict)
    extents: list[tuple[int, ...]] = field(default_factory=list)

    def data(self) -> bytes:
        assert self.error == 0, f"error {self.error}"
        whole = bytearray()
        for offset, chunk in sorted(self.chunks.items()):
            assert offset == self.offset + len(whole), "the chunks leave a gap or overlap"
            whole += chunk
        assert len(whole) == self.length
        return bytes(whole)


class Client:
    def __init__(self, address: str | tuple[str, int], source: str = "") -> None:
        self.socket = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        self.socket.settimeout(WAIT_LIMIT_S)
        if source:
            self.socket.bind((source, 0))
        self.socket.connect(address)
        self.structured = False
        self.cookie = 0
        self.open: dict[int, Reply] = {}

    def close(self) -> None:
        """A child that another test is starting may hold a copy, which close() would leave open."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def take(self, length: int) -> bytes:
        view = memoryview(whole := bytearray(length))
        while view:
            got = self.socket.recv_into(view)
            if got == 0:
                raise EOFError
            view = view[got:]
        return bytes(whole)

    def fields(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def is_closed(self) -> bool:
        """Waits for the next byte, or for the end."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def greet(self, flags: int = 3) -> "Client":
        assert self.take(18) == b"NBDMAGICIHAVEOPT\0\3"
        self.socket.sendall(struct.pack(">I", flags))
        return self

    def send_option(self, option: int, data: bytes = b"") -> None:
        self.socket.sendall(b"IHAVEOPT" + struct.pack(">I", option) + string(data))

    def answers(self, option: int) -> list[tuple[int, bytes]]:
        found: list[tuple[int, bytes]] = []
        while not found or ACK < found[-1][0] < 1 << 31:
            magic, echo, kind, length = self.fields(">QIII")
            assert (magic, echo) == (0x3e889045565a9, option)
            found.append((kind, self.take(length)))
        return found

    def option(self, option: int, data: bytes = b"") -> list[tuple[int, bytes]]:
        self.send_option(option, data)
        return self.answers(option)

    def status(self, option: int, data: bytes = b"") -> int:
        return self.option(option, data)[-1][0]

    def go(self, structured: bool = True, name: bytes = b"") -> "Client":
        self.structured = structured
        if structured:
            assert self.status(STRUCTURED) == ACK
            assert self.status(SET_CONTEXTS, queries(ALLOCATION, name=name)) == ACK
        assert self.status(GO, export(name)) == ACK
        return self

    def header(self, command: int, offset: int = 0, length: int = 0, flags: int = 0) -> bytes:
        self.cookie += 1
        self.open[self.cookie] = Reply(command, offset, length)
        return struct.pack(">IHHQQI", 0x25609513, flags, command, self.cookie, offset, length)

    def send(self, command: int, offset: int = 0, length: int = 0, flags: int = 0) -> None:
        self.socket.sendall(self.header(command, offset, length, flags))

    def send_write(self, offset: int, data: bytes, flags: int = 0) -> None:
        self.socket.sendall(self.header(WRITE, offset, len(data), flags) + data)

    def receive(self) -> Reply:
        """Return the next reply that is complete."""
        while (magic := self.fields(">I")[0]) == 0x668e33ef:
            assert self.structured
            done, kind, cookie, length = self.fields(">HHQI")
            reply, body = self.open[cookie], self.take(length)
            if kind == 1:
                reply.chunks[int.from_bytes(body[:8])] = body[8:]
            elif kind == 5:
                reply.extents += struct.iter_unpack(">II", body[4:])
            else:
                assert kind == 0x8001
                reply.error = int.from_bytes(body[:4])
            if done:
                return self.open.pop(cookie)
        assert magic == 0x67446698
        error, cookie = self.fields(">IQ")
        reply = self.open.pop(cookie)
        reply.error = error
        assert not (self.structured and reply.command == READ)
        if reply.command == READ and error == 0:
            reply.chunks[reply.offset] = self.take(reply.length)
        return reply

    def ask(self, command: int, offset: int = 0, length: int = 0, flags: int = 0) -> Reply:
        self.send(command, offset, length, flags)
        return self.receive()

    def read(self, offset: int, length: int) -> bytes:
        return self.ask(READ, offset, length).data()

    def write(self, offset: int, data: bytes, flags: int = 0) -> int:
        self.send_write(offset, data, flags)
        return self.receive().error
