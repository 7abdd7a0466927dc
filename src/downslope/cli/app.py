"""The `downslope` command. Each command's module imports the library only when it runs."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def downslope() -> None:
    """Regression by gradient descent: nothing to tune, right in any units, and it shows its work."""


def main() -> None:
    app(prog_name="downslope")
