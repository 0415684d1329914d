"""Writing files safely: nothing is lost, and users' text stays text."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jaxmc.errors import InputError


@contextmanager
def replacing(path: Path, *spare: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole, and never replaces an input in `spare`.

    Among the inputs, "-" is standard input. A file that is replaced keeps its permissions.
    """
    target = path.resolve()
    if any(_is_same(target, other) for other in spare):
        raise InputError(f"{path} is the input or checkpoint: choose another name for the output")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    draft = target.with_name(f".jaxmc-{secrets.token_hex(8)}.part")
    try:
        file = draft.open("xb")
        try:
            with file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave the new name with no data
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _is_same(target: Path, other: Path) -> bool:
    with suppress(OSError):  # one of them does not exist yet
        return os.path.samestat(target.stat(), os.fstat(0) if str(other) == "-" else other.stat())
    return target == other.resolve()


def get_cache_directory(name: str) -> Path | None:
    """Return this directory of the user's cache, once it exists, or None if it is not writable."""
    with suppress(OSError, RuntimeError):  # the user may have no home
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        directory = base / "jaxmc" / name
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return None


def csv_field(label: object) -> str:
    """A label as a CSV field. An apostrophe keeps a spreadsheet from running it as a formula."""
    text = str(label)
    if re.match(r"\s*[-+=@]|[\t\r]", text) and not re.fullmatch(r"[-+]\d+(\.\d+)?", text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'^[#%]|[,;"\t\r\n]', text) else text
