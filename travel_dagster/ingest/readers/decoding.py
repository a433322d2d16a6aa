"""Text files as UTF-8 with `\\n` line ends. Converting in chunks holds the text only once."""

import codecs
import io
from pathlib import Path

from travel_dagster.errors import TravelError
from travel_dagster.ingest.directories import open_binary
from travel_dagster.ingest.readers.limits import MAX_LINE_BYTES, check_size

CHUNK_CHARACTERS = 1 << 20
_BOM_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class EncodingError(TravelError):
    """A file is not valid in the encoding that it is read with."""

    def __init__(self, path: Path, line: int, encoding: str) -> None:
        super().__init__(
            f"{path} line {line} is not {encoding} text. Save the file as UTF-8, or set `encoding` "
            "under its table in travel.toml (`init --encoding`): gb18030 for Chinese, cp932 for "
            "Japanese, cp1252 for Western European text."
        )


def read_utf8(path: Path, encoding: str | None, max_bytes: int | None) -> tuple[bytes, str, bool]:
    """Return the text of `path`, its encoding, and whether it was cut after `max_bytes`.

    A byte order mark takes precedence over `encoding`, which defaults to UTF-8.
    """
    output = io.BytesIO()
    with open_binary(path) as stream:
        head = stream.read(4)
        stream.seek(0)
        declared = (name for bom, name in _BOM_ENCODINGS.items() if head.startswith(bom))
        encoding = next(declared, encoding or "utf-8")
        if encoding == "utf-8" and b"\0" in head:  # UTF-16 without a byte order mark
            raise EncodingError(path, 1, encoding)
        try:
            # An invalid byte becomes a surrogate, which then fails to encode at a known offset.
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
            while chunk := text.read(CHUNK_CHARACTERS):
                output.write(chunk.encode())
                check_size(path, output.tell())
                if max_bytes and output.tell() >= max_bytes:
                    output.write(text.readline(MAX_LINE_BYTES).encode(errors="replace"))
                    break
            is_truncated = bool(text.read(1))
        except LookupError as error:
            raise TravelError(
                f"`encoding = {encoding!r}` is unknown. Try utf-8, gb18030, cp932 or cp1252."
            ) from error
        except UnicodeError as error:
            line = output.getvalue().count(b"\n") + 1
            if isinstance(error, UnicodeEncodeError):
                line += error.object.count("\n", 0, error.start)
            raise EncodingError(path, line, encoding) from error
    return output.getvalue(), encoding, is_truncated
