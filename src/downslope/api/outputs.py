"""Checks on the files that a run will write, made before it starts."""

import os
from contextlib import suppress

from downslope.messages import InputError
from downslope.tables.replace import StrPath, replacing


class _RehearsedError(Exception):
    """Gives up a write before anything is replaced."""


def check_page_name(report: StrPath) -> None:
    """A name such as fit.png promises what the file would not be."""
    if report == "-" or os.path.splitext(report)[1].lower() not in ("", ".html", ".htm"):
        raise InputError("watch.not_a_page", path=report)


def check_outputs(report: StrPath | None, with_rows: bool = True, save: StrPath | None = None) -> None:
    if report is not None:
        check_page_name(report)
    elif not with_rows:
        raise InputError("watch.rows_without_report")
    if save == "-":
        raise InputError("watch.save_needs_file")
    paths = [path for path in (report, save) if path is not None]
    if len({os.path.realpath(os.path.expanduser(path)) for path in paths}) < len(paths):
        raise InputError("watch.same_file", path=report)
    for path in paths:
        with suppress(_RehearsedError), replacing(path):
            raise _RehearsedError
