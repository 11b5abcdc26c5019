"""The kernel's NFS server and client, in a guest that was booted with --nfs."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXPORT = Path("/export")
SERVER = "192.0.2.1"
GATEWAY_PORTS = {"rdma": 20050, "tcp": 2050}  # knfsd has the usual ones
WAIT_LIMIT_S = 300


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          timeout=WAIT_LIMIT_S, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{done.args} failed: {done.stderr or done.stdout}")
    return done.stdout


def start_server() -> None:
    """Start knfsd, which serves a tmpfs on TCP and RDMA, and only to privileged ports."""
    if "WEFT_GUEST" not in os.environ:
        raise RuntimeError("this starts an NFS server; run it under tests/guest/boot --nfs")
    EXPORT.mkdir()
    run("mount", "-t", "tmpfs", "export", EXPORT)
    Path("/proc/fs/nfsd/max_block_size").write_text(f"{1 << 20}\n")
    run("rpcbind")
    for name in "sm", "sm.bak":
        Path("/var/lib/nfs", name).mkdir()
    run("rpc.statd", "--no-notify")
    run("exportfs", "-i", "-o", "rw,secure,no_root_squash,no_subtree_check,fsid=0", f"*:{EXPORT}")
    run("rpc.mountd")
    run("rpc.nfsd", "--grace-time", 10, "--rdma=20049", 8)


def gateway_arguments(proto: str, host: str, server: str = SERVER) -> str:
    """Start a gateway for clients that use `proto`."""
    other = "tcp" if proto == "rdma" else "rdma"
    return (f"--listen {proto}://{host}:{GATEWAY_PORTS[proto]} --server {other}://{server}"
            + (" --any-port" if proto == "rdma" else ""))


@contextmanager
def mounted(version: str, proto: str, host: str, port: int, extra: str = "") -> Iterator[Path]:
    folder = Path(f"/mnt/{version}-{proto}-{port}")
    folder.mkdir(parents=True, exist_ok=True)
    options = f"vers={version},proto={proto},port={port},retry=0,{extra}"
    if version == "3":
        run("mount.nfs", f"{host}:{EXPORT}", folder, "-o",
            f"{options},mounthost={SERVER},mountproto=tcp")
    else:
        run("mount.nfs", f"{host}:/", folder, "-o", options)
    try:
        yield folder
    except BaseException:
        # With no gateway, a plain umount would wait forever.
        subprocess.run(["umount", "--force", "--lazy", "-c", folder], check=False)
        raise
    run("umount", folder)
