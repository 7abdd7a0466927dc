"""Delimited text, streamed in pieces of whole lines.

Polars parses each piece. Where it fails, or could have padded or joined rows, the `csv` module reads that piece again
and either mends it or names the line at fault.
"""

import csv
import gzip
import io
import re
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from downslope.messages import InputError, Message
from downslope.tables.encoding import text_encoding
from downslope.tables.footer import Footer, split_footer
from downslope.tables.layout import ONE_COLUMN, find_layout, is_value, records, trimmed
from downslope.tables.marks import SPACES
from downslope.tables.options import ReadOptions
from downslope.tables.part import Expected, Piece

MAX_LINE = 4 << 20
HEAD_BYTES = 1 << 20
PIECE_BYTES = 4 << 20
_SAMPLE_BYTES = 16 << 20
_TAIL_BYTES = 1 << 14
_PARSED_AHEAD = 2
_UTF8 = ("utf8", "utf8sig")


class DelimitedFile:
    def __init__(self, path: Path, file: str, options: ReadOptions, expected: Expected):
        self.file, self._path, self._expected = file, path, expected
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
        with self._opened() as (stream, _):
            sample = stream.read(_SAMPLE_BYTES)
        self.encoding = options.encoding or text_encoding(_encoding_sample(sample))
        # Polars ends lines at line feeds only, so bare carriage returns are translated along with the encoding.
        self._is_native = re.sub("[-_]", "", self.encoding.lower()) in _UTF8
        self._is_native &= sample.count(b"\r", 0, HEAD_BYTES) <= sample.count(b"\r\n", 0, HEAD_BYTES + 1)
        head = next(self._texts(_TAIL_BYTES + 1))[0]
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", head[:4096])) > 8 or head[:4096].count(0) > len(head[:4096]) / 3:
            raise InputError("tables.not_text", file=file)
        self.layout = find_layout(self._decoded(head, 1), file, options, expected.names, expected.na)
        self.header, self.width, self.separator = self.layout.header, self.layout.width, self.layout.separator
        self._skipped = dict(self.layout.skipped)
        self._summaries: dict[int, str] = {}
        # Line − row, from each row at which that difference changes.
        self._shifts: dict[int, int] = {}

    def size(self, limit: int) -> int:
        if (stored := self._path.stat().st_size) > limit:
            return stored
        with self._opened() as (stream, raw):
            return stored if stream is raw else len(stream.read(limit + 1))

    def locate(self, row: int) -> Message:
        rows = list(self._shifts)
        return self._place(row + self._shifts[rows[bisect_right(rows, row) - 1]])

    def _place(self, line: int) -> Message:
        return Message("tables.line", line=line, file=self.file)

    def notes(self) -> list[Message]:
        notes = [] if self.header else [Message("tables.headerless", file=self.file)]
        for key, lines in (("tables.skipped", self._skipped), ("tables.summaries", self._summaries)):
            shown = [Message("tables.quoted_line", line=line, text=lines[line][:40]) for line in sorted(lines)]
            notes += [Message(key, file=self.file, count=len(lines), lines=shown[:8])] if lines else []
        return notes

    def form(self) -> Message:
        """How the file is being read."""
        name = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", ONE_COLUMN: "nothing"}
        split = Message(f"tables.by_{name.get(self.separator, 'other')}", separator=self.separator)
        encoding = self.encoding.upper().replace("_", "-").removesuffix("-SIG")
        return Message("tables.text_form", split=split, encoding=encoding)

    def pieces(self, numeric: Mapping[int, str]) -> Iterator[Piece]:
        row, line = 0, self.layout.start + 1
        for text, footer, fraction, frame in self._parsed(numeric):
            self._shifts[row] = line - row
            if frame is None:
                frame, lines = self._mend(text, row, line)
            else:
                lines = frame.height
            row, line = row + frame.height, line + lines
            kept = footer.summaries if self._expected.wants_summaries else {}
            for offset, remark in footer.lines.items():
                (self._summaries if offset in kept else self._skipped)[line + offset] = remark
            yield _piece(frame, fraction)
            if kept:
                rows = [[cell or None for cell in (cells + [""] * self.width)[: self.width]] for cells in kept.values()]
                schema = dict.fromkeys(map(str, range(self.width)), pl.String)
                yield replace(_piece(pl.DataFrame(rows, schema, orient="row"), fraction), is_summary=True)

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The file's bytes, unzipped if need be, and the file itself."""
        try:
            with self._path.open("rb") as raw:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw, raw
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError("tables.bad_gzip", file=self.file) from None
        except UnicodeError:
            raise InputError("tables.undecodable", place=self.file, encoding=self.encoding) from None
        except OSError as error:
            raise InputError("tables.unreadable", file=self.file, reason=error.strerror) from None

    def _texts(self, size: int) -> Iterator[tuple[bytes, bool, float]]:
        """UTF-8 text in pieces that end between records, with whether each is the last, and the fraction read."""
        with self._opened() as (binary, raw):
            stream: IO[Any] = binary if self._is_native else io.TextIOWrapper(binary, self.encoding, "surrogateescape")
            total = max(self._path.stat().st_size, 1)

            def utf8(text: str | bytes) -> bytes:
                return text.encode(errors="surrogateescape") if isinstance(text, str) else text

            def whole_lines(least: int) -> bytes:
                if stream is not raw:
                    return utf8(stream.read(least) + stream.readline(MAX_LINE + 1))
                # Finding the line's end first saves a copy of the whole piece.
                start = raw.tell()
                raw.seek(start + least)
                rest = len(raw.readline(MAX_LINE + 1))
                raw.seek(start)
                return raw.read(least + rest)

            def whole_records(least: int) -> bytes:
                parts = [whole_lines(least)]
                quotes, extra = sum(part.count(b'"') for part in parts if b'"' in part), 0
                # An odd number of quotes means that a cell goes on in the next line, or that one quote is stray.
                while quotes % 2 and extra < MAX_LINE and parts[-1]:
                    parts.append(utf8(stream.readline(MAX_LINE + 1)))
                    quotes, extra = quotes + parts[-1].count(b'"'), extra + len(parts[-1])
                return b"".join(parts)

            text = whole_records(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
            fraction = raw.tell() / total
            # A short last piece joins the one before, so that a footer is seen whole.
            while len(following := whole_records(size)) > _TAIL_BYTES:
                yield text, False, fraction
                text, fraction = following, raw.tell() / total
            yield text + following, True, 1.0

    def _parsed(self, numeric: Mapping[int, str]) -> Iterator[tuple[bytes, Footer, float, pl.DataFrame | None]]:
        """The pieces of data, each with its footer and Polars' reading, parsed ahead while the caller works."""
        waiting: deque[tuple[bytes, Footer, float, Future[pl.DataFrame | None]]] = deque()
        # Each column costs a fixed time in each piece, so a wide table takes larger ones.
        texts = self._texts(max(PIECE_BYTES, self.width << 10))
        with ThreadPoolExecutor(_PARSED_AHEAD) as pool:
            for index, (text, is_last, fraction) in enumerate(texts):
                if index == 0:
                    text = b"".join(text.split(b"\n", self.layout.start)[self.layout.start :])
                footer = Footer()
                if is_last:
                    text, footer = split_footer(text, _TAIL_BYTES, self.layout, self._expected.levels, index == 0)
                waiting.append((text, footer, fraction, pool.submit(self._parse, text, numeric)))
                # A caller that wants only the head must not pay for more.
                while len(waiting) > (0 if is_last or index == 0 else _PARSED_AHEAD):
                    text, footer, fraction, frame = waiting.popleft()
                    yield text, footer, fraction, frame.result()

    def _parse(self, text: bytes, numeric: Mapping[int, str]) -> pl.DataFrame | None:
        """Polars' reading of `text`, if each line is certainly one whole row."""
        separator, quoted = self.separator.encode(), b'"' in text
        if _long_line(text) is not None or (quoted and separator + b' "' in text):
            return None
        if separator == b" ":
            if quoted:
                return None
            text = _single_spaced(text)
        frame = self._read(text, numeric)
        if frame is None and numeric:
            frame = self._read(text, {})
        if frame is None or (quoted and frame.height != text.count(b"\n") + (not text.endswith(b"\n"))):
            return None
        columns = frame.get_columns()
        if columns[-1].null_count():
            # Polars pads a short row with nulls. There is none if no separator is missing.
            texts = [column for column in columns if quoted and column.dtype == pl.String]
            inside = sum(column.str.count_matches(self.separator, literal=True).sum() for column in texts)
            if text.count(separator) - inside != frame.height * (len(columns) - 1):
                return None
        if any(column.null_count() < frame.height for column in columns[self.width :]) or self._has_header(columns):
            return None
        return frame

    def _read(self, text: bytes, numeric: Mapping[int, str]) -> pl.DataFrame | None:
        # Told of a decimal comma, Polars still accepts a point, and would read 1.234 as a little over one.
        mark = "," if "," in numeric.values() and self.separator != "," and b"." not in text else "."
        schema = {str(i): pl.Float64 if numeric.get(i) == mark else pl.String for i in range(self.layout.fields)}
        try:
            return pl.read_csv(
                text, has_header=False, separator=self.separator, schema=schema, decimal_comma=mark == ","
            )
        except (pl.exceptions.PolarsError, OSError):  # OSError: text that happens to begin like a zlib stream
            return None

    def _has_header(self, columns: list[pl.Series]) -> bool:
        """Whether the header may be repeated among the rows, as in files joined end to end."""
        named = [index for index, name in enumerate(self.header or ()) if name and not is_value(name)]
        if not self.header or not named:
            return False
        index = max(named, key=lambda index: index in self.layout.valued)
        cells = columns[index]
        return cells.dtype == pl.String and (cells.str.strip_chars(SPACES) == self.header[index]).any()

    def _mend(self, text: bytes, row: int, first_line: int) -> tuple[pl.DataFrame, int]:
        """The rows of an irregular piece, and its number of lines."""
        decoded, width, required = self._decoded(text, first_line), self.width, self.layout.required
        if self.separator != " " and '" ' in decoded:
            decoded = re.sub(rf'(?<!")" +(?=[{re.escape(self.separator)}\r\n])', '"', decoded)
        probe = self.header[required - 1] if self.header and width > 1 else None
        cells: list[str] = []
        done, shift = 0, first_line - row
        try:
            for count, fields in records(io.StringIO(decoded, newline=""), self.separator, strict=True):
                line, done = first_line + done, count
                if len(fields) != width:
                    if len(fields) < width and width > 1 and not any(trimmed(fields)):
                        continue
                    if width > 1 and len(fields) < required or any(trimmed(fields[width:])):  # noqa: RUF021
                        raise InputError("tables.ragged", place=self._place(line), count=len(fields), width=width)
                    fields = (fields + [""] * width)[:width]
                if probe and probe in fields[required - 1] and trimmed(fields) == self.header:
                    self._skipped[line] = self.separator.join(fields)
                    continue
                if line - row != shift:
                    self._shifts[row] = shift = line - row
                cells += fields
                row += 1
        except csv.Error:
            raise InputError("tables.bad_quote", place=self._place(first_line + done)) from None
        flat = pl.Series(cells, dtype=pl.String).replace("", None)
        return pl.DataFrame({str(index): flat.gather_every(width, index) for index in range(width)}), done

    def _decoded(self, text: bytes, first_line: int) -> str:
        if (at := _long_line(text)) is not None:
            place = self._place(first_line + text.count(b"\n", 0, at))
            raise InputError("tables.long_line", place=place, limit=MAX_LINE >> 20)
        try:
            return text.decode()
        except UnicodeDecodeError as error:
            place = self._place(first_line + text.count(b"\n", 0, error.start))
            raise InputError("tables.undecodable", place=place, encoding=self.encoding.removesuffix("-sig")) from None


def _piece(frame: pl.DataFrame, fraction: float) -> Piece:
    columns = frame.get_columns()
    return Piece(frame.height, lambda indices: [columns[index] for index in indices], fraction)


def _encoding_sample(head: bytes) -> bytes:
    """The lines that tell encodings apart: those that are not plain ASCII."""
    if head[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return head[: head.rfind(b"\n", 0, HEAD_BYTES) // 2 * 2] or head
    if head.isascii():
        return b""
    lines = head.splitlines(keepends=True)[: -1 if len(head) == _SAMPLE_BYTES else None]
    return b"".join([line for line in lines if not line.isascii()][:2000])


def _long_line(text: bytes) -> int | None:
    """Where the first line over the limit starts."""
    start = 0
    while len(text) - start > MAX_LINE:
        if (end := text.rfind(b"\n", start, start + MAX_LINE + 1)) < 0:
            return start
        start = end + 1
    return None


def _single_spaced(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ").replace(b"\r\n", b"\n")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")
