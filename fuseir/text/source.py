"""A program's text, however it was saved, and the limits on it."""

from __future__ import annotations

import codecs
import difflib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

from fuseir.errors import Location, ParseError

MAX_BYTES = 16 * 2**20
MAX_NESTING = 64
MAX_RANK = 32
MAX_TERMS = 16384  # of a size, or of a tensor's element count, once it is multiplied out

_LONGEST_QUOTE = 40
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class MissingFileError(ParseError, FileNotFoundError):
    """A program's file that does not exist."""


@dataclass(frozen=True)
class Source:
    text: str  # each line ends in "\n" alone
    file: str

    @staticmethod
    def of(text: str | bytes, file: str = "<text>") -> Source:
        if len(text) > MAX_BYTES:
            raise ParseError(f"the text is longer than the limit of {MAX_BYTES >> 20} MiB", Location(file, 1, 1, 1, ""))
        text = text if isinstance(text, str) else _decode(text)
        return Source(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), file)

    @staticmethod
    def read(stream: BinaryIO, file: str) -> Source:
        return Source.of(stream.read(MAX_BYTES + 1), file)

    @staticmethod
    def open(path: os.PathLike[str] | str) -> Source:
        file = os.fspath(path)
        try:
            with open(file, "rb") as stream:
                return Source.read(stream, file)
        except OSError as error:
            kind = MissingFileError if isinstance(error, FileNotFoundError) else ParseError
            raise kind(f"cannot read {file}: {error.strerror}") from None

    @cached_property
    def lines(self) -> list[str]:
        """As they are shown: a control character could steer a terminal."""
        return _CONTROLS.sub("\ufffd", self.text).split("\n")

    def location(self, line: int, column: int, length: int = 1) -> Location:
        return Location(self.file, line, column, length, self.lines[line - 1])


def _decode(data: bytes) -> str:
    encoding = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    if not encoding and 0 in data[:2]:
        # A program starts with an ASCII character, and in UTF-16 half of that is a zero.
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if encoding:
        return data.decode(encoding, "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        # Every legacy encoding agrees on ASCII, so a wrong guess can garble only a comment.
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")


def quote(text: str) -> str:
    """A piece of the user's text, short and printable."""
    return repr(str(text) if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def suggestion(word: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(word[:_LONGEST_QUOTE].lower(), [each[:200] for each in known], n=1)
    return f"did you mean {quote(close[0])}?" if close else None
