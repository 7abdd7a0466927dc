import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from downslope.cli.commands import app

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def english_locale(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data, which is not part of a clone."""
    folder = Path(os.environ.get("DOWNSLOPE_TEST_DATA", ROOT.parent / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("no reference data: set DOWNSLOPE_TEST_DATA to its folder")
    return folder


@pytest.fixture
def run():
    """Run the command in this process. The result has `exit_code`, `stdout` and `stderr`."""

    def invoke(*arguments, stdin=None):
        return CliRunner().invoke(app, [str(argument) for argument in arguments], input=stdin, catch_exceptions=False)

    return invoke


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI: {report.longrepr}"
    return report
