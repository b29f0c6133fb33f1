"""Run a command again and again, sending it a signal at a random time, until it gets through.

    python interrupt.py SIGNAL COMMAND SOURCE OPTION...

Leaves `unbroken` and `broken-0`, …, and prints what each interrupted run left. The runs are forks,
so that the signals fall into the work and not into the imports.
"""

import json
import os
import random
import signal
import sys
import time
from multiprocessing import get_context
from pathlib import Path

import worldclone
from worldclone.cli import main
from worldclone.data import writer

ROUNDS = 3


def run(out, seconds=None):
    child = get_context("fork").Process(target=main, args=([command, source, out, *options],))
    child.start()
    child.join(seconds)
    if child.exitcode is None:
        os.kill(child.pid, signal.Signals[name])
    child.join()
    return child.exitcode


def episodes_in(out):
    try:
        return len(worldclone.Recording(out))
    except worldclone.InputError:
        return None


name, command, source, *options = sys.argv[1:]
writer.SHARD_BYTES = 50_000
sys.stdout = sys.stderr
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
try:
    main([command, source, "warm", *options])
except SystemExit:
    start = time.monotonic()
    run("unbroken")
    whole = time.monotonic() - start

rng, stops = random.Random(0), []
for out in (f"broken-{number}" for number in range(ROUNDS)):
    longest = whole / 2
    while status := run(out, rng.uniform(0.3, 1) * longest):
        stops.append([status, len(list(Path(out).glob("shard-*"))), episodes_in(out)])
        longest *= 1.15
        assert status != 2
print(json.dumps(stops), file=sys.__stdout__)
