"""Kill a command at random times until it gets through, and compare with an unbroken run.

    python benchmarks/kills.py [--rounds N] [--processes P] train DATA OPTION...
    python benchmarks/kills.py [--rounds N] reproduce EXPERIMENT --jobs 1 OPTION...

The output folder is left out of the options. With `--processes`, that many nodes of one process
each run under `torchrun` on this machine, and one of them is killed. Exits with 1 on a difference.
"""

import argparse
import json
import os
import random
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

# The command, with checkpoints so close that kills fall between and into them. It prints a line
# once its imports are done and its processes have met, since a kill before that shows nothing.
COMMAND = """
import worldclone.apps.reproduce.run
from worldclone.cli import main
from worldclone.training.engine import checkpoints, distributed
checkpoints.INTERVAL_S, checkpoints.MAX_SAVING_SHARE = 0.1, 0.3
distributed.distributed_context()
print(flush=True)
main()
"""
# A reproduction tells how long its stages took, which no two runs share.
TIMED_FILES = {"log.txt", "report.html"}
TIMES = re.compile(rb'"\w*seconds": [\d.e+-]+')


def launchers(nodes: int) -> list[list[str]]:
    if nodes == 1:
        return [[]]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", f"--nnodes={nodes}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [[*torchrun, f"--node-rank={rank}"] for rank in range(nodes)]


def run(arguments: list[str], out: Path, nodes: int, seconds: float | None = None) -> float | None:
    """The seconds that the work took, or None if it was killed after those that are given."""
    where = [str(out)] if arguments[0] == "train" else ["--out", str(out)]
    command = [sys.executable, "-c", COMMAND, *arguments, *where]
    running = [
        psutil.Popen([*launcher, *command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        for launcher in launchers(nodes)
    ]
    for node in running:
        node.stdout.readline()
    start = time.monotonic()
    try:
        running[0].communicate(timeout=seconds)
        status = running[0].returncode
    except subprocess.TimeoutExpired:
        with suppress(psutil.NoSuchProcess):
            node = random.choice(running)
            for victim in node.children() if nodes > 1 else [node]:
                victim.kill()
        status = None
    took = time.monotonic() - start
    psutil.wait_procs(running)
    if status:
        sys.exit(f"the command failed with status {status}: try the same options by hand")
    return None if status is None else took


def contents(folder: Path) -> set[tuple[str, bytes]]:
    files = [path for path in folder.rglob("*") if path.is_file() and path.name not in TIMED_FILES]
    return {(str(path.relative_to(folder)), TIMES.sub(b"", path.read_bytes())) for path in files}


def reached(out: Path) -> str:
    stages, checkpoints = (len(list(out.rglob(name))) for name in ("stage.json", "[0-9]*.safe*"))
    return f"{stages} stages and " * bool(stages) + f"{checkpoints} checkpoints"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("command", choices=("train", "reproduce"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    arguments = [options.command, *options.arguments]
    os.environ.setdefault("OMP_NUM_THREADS", "1")

    kills: Counter[str] = Counter()
    different: set[str] = set()
    with TemporaryDirectory() as scratch:
        unbroken, *others = (Path(scratch, str(number)) for number in range(options.rounds + 1))
        whole = run(arguments, unbroken, options.processes)
        for out in others:
            longest = whole / 2  # it grows, since each run first repeats what lies between stages
            while run(arguments, out, options.processes, random.uniform(0, longest)) is None:
                kills[reached(out)] += 1
                longest *= 1.2
            different |= {name for name, _ in contents(out) ^ contents(unbroken)}
        files = len(contents(unbroken))
    print(json.dumps({"files": files, "different": sorted(different), "kills_with": kills}))
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
