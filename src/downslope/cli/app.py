"""The `downslope` command. Each command's module imports the library only when it runs."""

import typer

from downslope.cli.fit import fit

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (fit,):
    app.command()(command)


@app.callback()
def downslope() -> None:
    """Regression by gradient descent: nothing to tune, right in any units, and it shows its work."""


def main() -> None:
    app(prog_name="downslope")
