"""Run an MPI job on two hosts, which are network namespaces of this machine: two_hosts.py [--delay MS] COMMAND...

Needs MPICH and iproute2. It makes a user namespace, so it needs no root, and leaves nothing behind. Each rank gets
half of the CPUs, and they talk over TCP. Without --delay the hosts are joined by a veth pair. With it, a relay holds
each packet for that long in either direction, since not every kernel has netem.
"""

import argparse
import fcntl
import os
import select
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from pathlib import Path

ADDRESSES = ["10.0.0.1", "10.0.0.2"]
DEVICES = ["link0", "link1"]
MTU = 65000
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
# MPICH calls it as it would ssh: -x HOST COMMAND.
LAUNCHER = """#!/bin/sh
host=$2
shift 2
exec ip netns exec "$host" taskset -c "$(cat "$(dirname "$0")/$host")" sh -c "$*"
"""


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def open_tunnel(name: str) -> int:
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    return tunnel


def relay(tunnels: list[int], delay: float, cut_at: float) -> None:
    held: deque[tuple[float, int, bytes]] = deque()
    while time.monotonic() < cut_at:
        wait = max(0.0, held[0][0] - time.monotonic()) if held else 0.1
        for tunnel in select.select(tunnels, [], [], wait)[0]:
            other = tunnels[1 - tunnels.index(tunnel)]
            held.append((time.monotonic() + delay, other, os.read(tunnel, MTU)))
        while held and held[0][0] <= time.monotonic():
            _, other, packet = held.popleft()
            os.write(other, packet)


def make_hosts(relayed: bool) -> list[int]:
    """Gives the tunnels, if the link is relayed."""
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    tunnels = [open_tunnel(device) for device in DEVICES] if relayed else []
    if not relayed:
        ip(f"link add {DEVICES[0]} type veth peer name {DEVICES[1]}")
    for address, device in zip(ADDRESSES, DEVICES, strict=True):
        ip(f"netns add {address}")
        ip(f"link set {device} netns {address}")
        ip(f"-n {address} address add {address}/24 dev {device}")
        ip(f"-n {address} link set {device} mtu {MTU} up")
        ip(f"-n {address} link set lo up")
    return tunnels


def launch(folder: Path, command: list[str]) -> int:
    cpus = sorted(os.sched_getaffinity(0))
    half = max(len(cpus) // 2, 1)
    for address, own in zip(ADDRESSES, [cpus[:half], cpus[-half:]], strict=True):
        (folder / address).write_text(",".join(map(str, own)))
    (folder / "launcher").write_text(LAUNCHER)
    (folder / "launcher").chmod(0o755)
    mpirun = ["mpirun", "-launcher", "ssh", "-launcher-exec", str(folder / "launcher"), "-iface", DEVICES[0]]
    job = [*mpirun, "-hosts", ",".join(ADDRESSES), "-n", "2", *command]
    on_first_host = ["ip", "netns", "exec", ADDRESSES[0], "taskset", "-c", (folder / ADDRESSES[0]).read_text()]
    # UCX would find that the two share memory.
    return subprocess.call([*on_first_host, *job], env=os.environ | {"UCX_TLS": "tcp,self"})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, metavar="MS")
    parser.add_argument("--cut-after", type=float, default=float("inf"), metavar="SECONDS", help="stops the relay")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.inside:
        unshare = ["unshare", "--user", "--map-root-user", "--mount", "--net"]
        return subprocess.call([*unshare, sys.executable, __file__, "--inside", *sys.argv[1:]])
    if tunnels := make_hosts(arguments.delay is not None):
        cut_at = time.monotonic() + arguments.cut_after
        threading.Thread(target=relay, args=(tunnels, arguments.delay / 1000, cut_at), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        return launch(Path(folder), arguments.command)


if __name__ == "__main__":
    sys.exit(main())
