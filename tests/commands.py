"""Running the command line in the test's own process."""

from click.testing import CliRunner

from mahalo.cli import main


def mahalo(*arguments, code=0):
    result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result
