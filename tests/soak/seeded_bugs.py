"""Put one bug at a time into a copy of the engine, and see the simulation catch it.

Usage: seeded_bugs.py FOLDER...    which make up the source
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

SOAK = "tests/soak/soak"
SEEDS = "1-1000"


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug("a sink's credit is never returned", "link/credit/receive.c",
        "if (kind == COOKIE_SINK)\n\t\tcredit_return(link);", "if (kind == COOKIE_SINK)\n\t\t;"),
    Bug("a cancel leaves memory in the peer's reach", "link/credit/abort.c",
        "if (!ops->detach || !ops->detach(link->qp, priv->window))\n\t\t\treturn;", ""),
    Bug("a bounce buffer is not freed", "link/credit/xfer.c",
        "pool_free(xfer->link->worker->buffers, priv->bounce);", ""),
    Bug("a READ is reported before it ends", "link/credit/bulk.c",
        "if (!xfer_reads(xfer) || !credit_xfer_of(xfer)->moves_pending)", "if (1)"),
    Bug("a failed registration is ignored", "link/credit/bulk.c", "xfer_fail(xfer, -ENOBUFS);", ";"),
    Bug("what may have arrived is sent again", "send/op.c", "op->delivery != WEFT_NEVER_SENT ||",
        "op->delivery == WEFT_DELIVERED ||"),
    Bug("what has left counts as never sent", "send/op.c", "op->delivery = WEFT_MAYBE_DELIVERED;", ";"),
    Bug("an answer is taken for a later operation", "send/op.c",
        "op->xfer.header.handle != header->handle ||", ""),
    Bug("an unlinked TCP sink is still filled", "link/socklnd/rx.c",
        "if (conn && conn->incoming == xfer)\n\t\tsock_conn_drop_incoming(conn);",
        "if (conn && conn->incoming == xfer)\n\t\tconn->incoming = NULL, sock_xfer_of(xfer)->conn = NULL;"),
    Bug("a PUT that was read aside loses its start", "link/socklnd/rx.c",
        "span_write(&first, priv->park_buffer);", ""),
    Bug("a router forwards what it failed to receive", "router/forward.c",
        "const int status = xfer->status;", "const int status = 0;"),
    Bug("an RPC ends before its keys are dead", "rpcrdma/offer.c",
        "closed &= offer->state == OFFER_CLOSED;", "closed &= offer->state != OFFER_OPEN;"),
    Bug("a request whose data was lost succeeds", "rpc/transfer.c",
        "end_step(transfer, event->status);", "end_step(transfer, 0);"),
]


def first_failure(copy: Path, seeds: str) -> str | None:
    subprocess.run(["ninja", "--quiet", "-C", copy / "build", SOAK], check=True)
    result = subprocess.run([copy / "build" / SOAK], env={**os.environ, "WEFT_SIM_SEEDS": seeds},
                            capture_output=True, text=True, errors="replace", check=False)
    if result.returncode == 0:
        return None
    seed = re.search(r"WEFT_SIM_SEEDS=(\d+)", result.stderr)
    cause = re.search(r"\w[\w/]+\.[ch]:\d+", result.stderr)
    return f"seed {seed[1] if seed else '?'}, {cause[0] if cause else 'a crash'}"


def failure_with(bug: Bug, copy: Path) -> str | None:
    path = copy / "engine" / bug.file
    text = path.read_text()
    if text.count(bug.right) != 1:
        sys.exit(f"{bug.file} does not have {bug.right!r} once; update '{bug.name}'")
    path.write_text(text.replace(bug.right, bug.wrong))
    failure = first_failure(copy, SEEDS)
    path.write_text(text)
    return failure


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in map(Path, sys.argv[1:]):
            if part.is_dir():
                shutil.copytree(part, copy / part)
            else:
                shutil.copy(part, copy)
        subprocess.run(["meson", "setup", "build", "-Db_lto=false", "-Doptimization=1", "-Dc_args=-w"],
                       cwd=copy, check=True, stdout=subprocess.DEVNULL)
        if first_failure(copy, SEEDS):
            sys.exit(f"seeds {SEEDS} fail without a bug; see ./dev soak {SEEDS}")
        for bug in BUGS:
            failure = failure_with(bug, copy)
            print(f"{bug.name:48} {f'caught: {failure}' if failure else 'MISSED'}", flush=True)
            missed += not failure
    return min(missed, 1)


if __name__ == "__main__":
    sys.exit(main())
