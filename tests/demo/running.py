"""Runs a command that serves the status page."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from tests.servers import wait_until


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    def output(self):
        return Path(self._log.name).read_text()

    def prints(self, pattern):
        """Wait until standard output or error has a match."""

        def found():
            ended, output = self.process.poll() is not None, self.output()
            match = re.search(pattern, output)
            assert match or not ended, output
            return match

        return wait_until(found, f"{pattern} to be printed")

    @property
    def url(self):
        return self.prints(r"http://127\.0\.0\.1:\d+/")[0]


@contextmanager
def running(*arguments, program=(sys.executable, "-m", "mahalo"), cwd=None):
    with NamedTemporaryFile() as log:
        process = subprocess.Popen([*program, *arguments], stdout=log, stderr=log, cwd=cwd)
        command = Running(process, log)
        try:
            yield command
        finally:
            process.kill()
            process.wait()
            print(command.output())  # pytest shows it if the test fails
