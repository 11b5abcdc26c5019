"""Boot the guest once for nfs_mounts.py, and then decode the traffic that it has captured."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD

HERE = Path(__file__).resolve().parent
WEFT = "198.51.100.2"
SEND_ENDS = "2, 4, 22, 23"  # InfiniBand's opcodes
CALL, REPLY = {"rpc.msgtyp": "0"}, {"rpc.msgtyp": "1"}
MSG, NOMSG = {"rpcordma.msg_type": "0"}, {"rpcordma.msg_type": "1"}
# Each must be among weft's messages, so that finding no fault in them means something.
KINDS = {
    "a call with a read chunk": MSG | {"rpcordma.reads_count": "1"},
    "a call at position zero": NOMSG | {"rpcordma.position": "0"},
    "a call with a write chunk": CALL | {"rpcordma.writes_count": "1"},
    "a call with a reply chunk": CALL | {"rpcordma.reply_count": "1"},
    "a v3 reply with a write chunk": REPLY | {"nfs.procedure_v3": "6", "nfs.count3": "20001"},
    "a v4 reply with a write chunk": REPLY | {"nfs.read.data_length": "20001"},
    "a reply in its chunk": REPLY | NOMSG,
    "a reply that invalidates": REPLY | {"infiniband.bth.opcode": "23"},
    "a recall": CALL | {"nfs.cb.operation": "4"},
    "a recall's reply": REPLY | {"nfs.cb.operation": "4"},
}


def decode(capture: Path, display_filter: str, *options: str) -> str:
    # Only in a second pass does it put a write chunk's data back into the reply.
    return subprocess.run(["tshark", "-2", "-r", capture, *options,
                           "-Y", f"ip.src == {WEFT} && ({display_filter})"],
                          check=True, stdout=subprocess.PIPE, text=True).stdout


def faults_in(capture: Path) -> list[str]:
    faults = decode(capture, "_ws.malformed || _ws.expert.severity == error || rpcordma.msg_type == 4"
                             f" || (infiniband.bth.opcode in {{{SEND_ENDS}}} && !rpcordma)")
    fields = {field for kind in KINDS.values() for field in kind}
    messages = [frame["_source"]["layers"] for frame in json.loads(
        decode(capture, "rpcordma", "-Tjson", *(f"-e{field}" for field in fields)))]
    return faults.splitlines() + [
        f"weft did not send {name}" for name, kind in KINDS.items()
        if not any(all(value in message.get(field, ()) for field, value in kind.items())
                   for message in messages)]


def run_guest(capture: Path) -> tuple[int, int]:
    """Print the guest's TAP output except its plan. Return the plan and the exit status."""
    planned = 0
    with subprocess.Popen([HERE.parent / "guest/boot", "--nfs", "env", f"WEFT_BUILD_DIR={BUILD}",
                           f"PYTHONPATH={os.environ['PYTHONPATH']}", f"WEFT_NFS_CAPTURE={capture}",
                           "python3", "-B", HERE / "nfs_mounts.py"],
                          stdout=subprocess.PIPE, text=True) as guest:
        for line in guest.stdout or ():
            if line.startswith("1.."):
                planned = int(line[3:])
            else:
                print(line, end="", flush=True)
    return planned, guest.returncode


def main() -> int:
    if "WEFT_RDMA_ADDRESSES" in os.environ:
        print("1..1\nok 1 nfs # SKIP it starts an NFS server, and does so only in the guest")
        return 0
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        capture = Path(folder) / "own.pcap"
        planned, status = run_guest(capture)
        faults = faults_in(capture) if capture.exists() else ["nothing was captured"]
    print(*faults, sep="\n", end="", file=sys.stderr)
    print(f"{'not ok' if faults else 'ok'} {planned + 1} tshark_finds_nothing_malformed")
    print(f"1..{planned + 1}")
    return 1 if faults else status


if __name__ == "__main__":
    sys.exit(main())
