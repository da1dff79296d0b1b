"""How long each command takes to end after a signal, and whether it leaves a process behind.

python benchmarks/interrupts.py
"""

import signal
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import psutil

COUNTEREXAMPLES = Path(__file__).resolve().parent.parent / "counterexamples"
LOADING, WORKING = 2, 14
# Each with the seconds after which it gets its signal.
COMMANDS = [
    ("check --vllm 0.36.0", LOADING),
    ("check --vllm 0.36.0 --features async,spec,prefix-cache,priority --out out", WORKING),
    ("check --strategy hypothesis", 4),
    ("gate --base 0.35.0 --head 0.36.0 --features pd,spec", 2 * WORKING),
    ("kernels --vllm 0.36.0", WORKING),
    (f"replay {COUNTEREXAMPLES} --vllm 0.36.0", WORKING),
    ("diff --vllm 0.36.0", WORKING),
    ("prove", 2),
    ("exhaust --requests 3", 3),
]


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def interrupt(line: str, after: float, number: signal.Signals) -> str:
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [Path(sys.executable).with_name("pagedcheck"), *line.split()],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # A shell's background jobs ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        time.sleep(after)
        if process.poll() is not None:
            return "ended before the signal"
        started, start = psutil.Process(process.pid).children(recursive=True), time.monotonic()
        process.send_signal(number)
        status, seconds = process.wait(), time.monotonic() - start
    left = sum(map(is_alive, started))
    return f"{seconds:.2f} s, status {status}, {left} of {len(started)} processes left"


if __name__ == "__main__":
    for (line, after), number in zip(COMMANDS, cycle((signal.SIGINT, signal.SIGTERM))):
        print(f"{number.name:8}{interrupt(line, after, number)}: {line}", flush=True)
