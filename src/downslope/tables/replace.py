"""Writing a file so that it is either whole or untouched."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from downslope.messages import InputError
from downslope.tables.folders import files_under

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` if the block succeeds.

    A link is followed. A device or a pipe cannot be replaced, so it is yielded itself.
    """
    try:
        given = Path(path).expanduser()
        if given.exists() and not given.is_file() and not given.is_dir():
            yield given
            return
        final = Path(os.path.realpath(given))
        for source in inputs:
            if _is_within(final, source):
                raise InputError("tables.overwrites_input", file=path, input=source)
        if final.is_dir() or (final.exists() and not os.access(final, os.W_OK)):
            code = errno.EISDIR if final.is_dir() else errno.EACCES
            raise OSError(code, os.strerror(code))
        # In a folder of its own the new file gets the usual permissions, and yet nobody sees it half written.
        with tempfile.TemporaryDirectory(prefix=".downslope-", dir=final.parent) as folder:
            temporary = Path(folder) / final.name
            temporary.touch()
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if final.exists():
                shutil.copymode(final, temporary)
            temporary.replace(final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError("tables.unwritable", file=path, reason=error.strerror or str(error)) from None


def _is_within(final: Path, source: StrPath) -> bool:
    """Whether `final` is the input `source` under any name, or lies inside it."""
    with suppress(OSError, ValueError):
        if source == "-":
            return os.path.samestat(os.fstat(sys.stdin.fileno()), final.stat())
        origin = Path(source).expanduser()
        if any(place.exists() and place.samefile(origin) for place in (final, *final.parents)):
            return True
        for file in files_under(origin) if origin.is_dir() else ():
            if file.parent.samefile(final.parent) or (final.exists() and file.exists() and file.samefile(final)):
                return True
    return False
