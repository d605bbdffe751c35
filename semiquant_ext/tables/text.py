"""Read a local file as text."""

from pathlib import Path

import charset_normalizer

from semiquant_ext.errors import InputError
from semiquant_ext.tables.faults import remedy

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read_text(path: Path, max_megabytes: int) -> str:
    """The file's text, with ``\\n`` for every line end."""
    try:
        if path.is_dir():
            problems = [file.name for file in path.glob("*.y*ml")]
            hint = remedy(path.name, problems, "Give the path of a file.")
            raise InputError(f"{path}: this is a folder. {hint}")
        if not path.exists():
            neighbours = [file.name for file in path.parent.glob("*")]
            hint = remedy(path.name, neighbours, "Correct the path.")
            raise InputError(f"{path}: there is no such file. {hint}")
        if not path.is_file():
            raise InputError(f"{path}: this is a device or a pipe. Give a regular file.")
        if path.stat().st_size > max_megabytes * 1_000_000:
            raise InputError(
                f"{path}: the file is above the limit of {max_megabytes} MB. "
                "Check that it is the right file."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path}: this is not a text file. Save it as text, in UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
