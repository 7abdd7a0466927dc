"""What every command shares: the language and JSON options, and the way to write."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from downslope.messages import InputError, Message, in_a_shell, speaking

WRONG_STEP, BAD_INPUT, NO_ANSWER = 1, 2, 3

Lang = Annotated[
    Literal["en", "zh"] | None,
    typer.Option("--lang", help="Language of the output. Default: the locale's.", rich_help_panel="Output"),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.", rich_help_panel="Output")]


@contextmanager
def running(lang: str | None) -> Iterator[None]:
    """The body of a command: speaks `lang`, and turns bad input into one message and exit status 2."""
    with in_a_shell(), speaking(lang):
        try:
            yield
        except InputError as error:
            remark(Message("common.error", message=error.message))
            raise typer.Exit(BAD_INPUT) from None


def remark(message: Message | str) -> None:
    print(message, file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False, ensure_ascii=False))
