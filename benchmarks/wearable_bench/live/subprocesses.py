"""Child processes that never outlive the benchmark."""

import os
import shutil
import subprocess
from collections.abc import Generator
from contextlib import contextmanager

_TERMINATE_TIMEOUT_S = 10


@contextmanager
def run_process(
    command: list[str], env: dict[str, str], stderr: int = subprocess.DEVNULL, stdin: int = subprocess.DEVNULL
) -> Generator[subprocess.Popen[bytes]]:
    """Start `command` with `env` added to the environment and an unbuffered stdout pipe. Terminate it on exit.

    The kernel kills it if the calling thread ends first, as it does when a signal ends this process without cleanup.
    """
    if shutil.which("setpriv"):  # From util-linux. It executes `command` in the same process.
        command = ["setpriv", "--pdeathsig", "KILL", *command]
    with subprocess.Popen(
        command, bufsize=0, env=os.environ | env, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(_TERMINATE_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
