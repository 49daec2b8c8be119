import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from mahalo.cli import main
from mahalo.errors import ServiceError, UserError


@pytest.mark.parametrize(
    ("error", "code", "shown"),
    [
        (UserError("no \x1b[2Jkey"), 2, "Error: no \\x1b[2Jkey\n"),
        (ServiceError("no broker"), 1, "Error: no broker\n"),
        (OSError("disk full"), 1, "Error: disk full\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_a_failure_is_one_harmless_line_and_an_exit_code(monkeypatch, error, code, shown):
    def fail():
        raise error

    monkeypatch.setitem(main.commands, "fail", click.Command("fail", callback=fail))
    result = CliRunner().invoke(main, ["fail"])
    assert (result.exit_code, result.stderr, result.stdout) == (code, shown, "")


def test_help_lists_the_commands_and_imports_nothing_heavy():
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "mahalo", "--help"], capture_output=True, text=True)
    assert {"demo", "run", "score", "init", "test-alert"} <= set(run.stdout.split())
    assert not {"numpy", "pydantic", "polars", "kafka"} & set(run.stderr.split())
