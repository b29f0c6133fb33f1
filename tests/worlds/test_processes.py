import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs forks and signals")

FORKING = """
import signal, sys, gymnasium, numpy as np
from worldclone.worlds import make_world
signal.signal(signal.SIGALRM, lambda *_: sys.exit("it hangs"))
for name in sys.argv[1:]:
    signal.alarm(120)
    make_world(name, size=8).episode(np.random.default_rng(0), 9, "explore")
    envs = gymnasium.make_vec(
        "worldclone:World-v0", 1, "async", {"context": "fork"}, world=name, size=8
    )
    print(envs.reset(seed=0)[0].shape)
    envs.close()
"""
# As on Windows, the worker's `getppid` does not change.
ORPHAN = """
import os, sys, time
from worldclone.worlds.workers import follow
os.getppid = lambda: int(sys.argv[1])
follow(os.getppid())
print(flush=True)
time.sleep(60)
"""


def test_a_process_that_has_drawn_can_fork_environments():
    names = ["maze3", "furnished"] if find_spec("moderngl") else ["maze3"]
    threads = {k: v for k, v in os.environ.items() if k != "LP_NUM_THREADS"}
    done = subprocess.run(
        [sys.executable, "-c", FORKING, *names],
        env=threads | {"NUMBA_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "(1, 8, 8, 3)\n" * len(names), done.stderr


def test_a_worker_ends_with_its_parent_where_the_system_does_not_say_so():
    with subprocess.Popen(["sleep", "60"]) as parent:
        command = [sys.executable, "-c", ORPHAN, str(parent.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
            worker.stdout.readline()
            assert worker.poll() is None
            parent.kill()
            assert worker.wait(timeout=20) < 0
