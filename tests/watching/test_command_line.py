"""Help, usage errors and start-up."""

import re
import signal
import subprocess
import sys

import pytest
import typer.main

from downslope.cli.commands import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_explained_in_both_languages(run, name):
    english, chinese = run(name, "--help").stdout, run(name, "--help", "--lang", "zh").stdout
    for parameter in COMMANDS[name].params:
        typed = parameter.metavar if parameter.param_type_name == "argument" else parameter.opts[0]
        row = rf"(?m)^  {re.escape(typed)}( \S+)?  +"
        assert re.search(row + r"\w", english), typed
        assert re.search(row + ".*[\u4e00-\u9fff]", chinese), typed


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("fit", "FILE... is missing"),
        ("fti", "Did you mean 'fit'?"),
        ("fit a.csv --alpha 1", "Did you mean '--rate'?"),
        ("minimize x^2 --learning-rate 1", "Did you mean '--rate'?"),
        ("minimize x^2 + y", "left over: +, y"),
        ("predict m.json a.csv --json", "no option --json. Choose from"),
        ("fit a.csv --rate 0.1,0.3", "--rate takes one number"),
        ("fit a.csv --steps 1.5", "--steps takes one whole number"),
        ("fit a.csv --json=1", "--json takes no value"),
        ("fit a.csv --lang fr", "--lang takes one of: en, zh"),
        ("fit a.csv --min-decrease -1", "--min-decrease must be"),
        ("--lang zh fit a.csv --steps", "错误：--steps 后面缺少取值"),
    ],
)
def test_bad_usage_gets_one_line(run, typed, words):
    result = run(*typed.split())
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in line


def test_what_may_come_before_a_command(run):
    assert re.fullmatch(r"downslope \d\S+\n", run("--version").stdout)
    assert "已收敛" in run("--lang", "zh", "minimize", "x^2", "--start", 1).stdout
    assert "Converged" in run("minimize", "-h + h^2", "--start", 1).stdout
    assert run().stdout == run("-h").stdout


def test_values_in_place_of_a_file_are_shown_the_way(run, tmp_path):
    model = tmp_path / "model.json"
    run("fit", "-", "--separator", ";", "--save", model, stdin="1;3\n2;5\n3;7\n")
    assert "echo 3.5 | downslope predict" in run("predict", model, "3.5").stderr
    assert run("predict", model, "-", stdin="3.5\n").stdout.splitlines()[-1] == "3.5,8.0"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("module", ["tomllib", "typer", "numpy"])
def test_ctrl_c_while_modules_load_is_quiet(module):
    program = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, values: event == "import" and values[0] == "{module}" and signal.raise_signal(2))
runpy.run_module("downslope")
"""
    ended = subprocess.run([sys.executable, "-c", program, "fit", "a.csv"], capture_output=True)
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, b"")
