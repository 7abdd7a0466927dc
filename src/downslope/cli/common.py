"""What every command shares: the language and JSON options, the exit statuses, and the way to write."""

import errno
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, NoReturn, TextIO

import typer

from downslope.messages import InputError, Message, speaking

WRONG_STEP, BAD_INPUT, NO_ANSWER = 1, 2, 3
INTERRUPTED, PIPE_CLOSED = 130, 141  # what a shell reports for a command that SIGINT or SIGPIPE ended

Lang = Annotated[Literal["en", "zh"] | None, typer.Option("--lang", metavar="en|zh")]
Json = Annotated[bool, typer.Option("--json")]


@contextmanager
def running(lang: str | None) -> Iterator[None]:
    """The body of a command: speaks `lang`, and turns bad input into one message and exit status 2."""
    with speaking(lang), _catching_ctrl_c():
        try:
            try:
                yield
            finally:
                sys.stdout.flush()
        except InputError as error:
            refuse(error.message)
        except BrokenPipeError:
            _discard(sys.stdout)
            raise typer.Exit(PIPE_CLOSED) from None
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            _discard(sys.stdout)
            refuse(Message("cli.disk_full"))


@contextmanager
def _catching_ctrl_c() -> Iterator[None]:
    """Work may have a result to print or files to clear away, so inside the block Ctrl-C does not end the process."""
    is_fatal = signal.getsignal(signal.SIGINT) is signal.SIG_DFL
    if is_fatal:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except (ImportError, RuntimeError) as error:
        # An import that Ctrl-C cuts short may report it as the cause of another error.
        if error.__cause__ is None or isinstance(error.__cause__, Exception):
            raise
        raise typer.Exit(INTERRUPTED) from None
    finally:
        if is_fatal:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def refuse(message: Message) -> NoReturn:
    remark(Message("common.error", message=message))
    raise typer.Exit(BAD_INPUT) from None


def _discard(stream: TextIO) -> None:
    """What is still buffered would otherwise fail again as the process exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def unless_closed(stream: TextIO) -> Iterator[None]:
    """A reader that has seen enough, as `head` may, does not stop the work that remains."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        _discard(stream)


def remark(message: Message | str) -> None:
    with unless_closed(sys.stderr):
        print(message, file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False, ensure_ascii=False))
