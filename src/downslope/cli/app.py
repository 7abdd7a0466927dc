"""The `downslope` command. Each command's module imports the library only when it runs."""

import atexit
import gc
import io
import sys
from typing import Any

import typer
from typer.core import TyperCommand

from downslope.cli.check import check
from downslope.cli.demo import demo
from downslope.cli.derive import derive
from downslope.cli.fit import fit
from downslope.cli.minimize import minimize
from downslope.cli.predict import predict, score


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""  # or else the help shows a type, as if the flag took a value
        return parameters


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (fit, predict, score, derive, check):
    app.command(cls=_Command)(command)
# An expression may start with a minus sign.
app.command(cls=_Command, context_settings={"ignore_unknown_options": True})(minimize)
app.command(cls=_Command)(demo)


@app.callback()
def downslope() -> None:
    """Regression by gradient descent: nothing to tune, right in any units, and it shows its work."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # θ, ∂ and Chinese do not fit the code page that a pipe may default to
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Importing makes a great many objects and no garbage, so collecting often, or at exit, only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="downslope")
