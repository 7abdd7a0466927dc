"""The `downslope` command. Each command's module imports the library only when it runs."""

import io
import sys

import typer

from downslope.cli.check import check
from downslope.cli.demo import demo
from downslope.cli.derive import derive
from downslope.cli.fit import fit
from downslope.cli.minimize import minimize
from downslope.cli.predict import predict, score

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (fit, predict, score, derive, check):
    app.command()(command)
# An expression may start with a minus sign.
app.command(context_settings={"ignore_unknown_options": True})(minimize)
app.command()(demo)


@app.callback()
def downslope() -> None:
    """Regression by gradient descent: nothing to tune, right in any units, and it shows its work."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # θ, ∂ and Chinese do not fit the code page that a pipe may default to
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app(prog_name="downslope")
