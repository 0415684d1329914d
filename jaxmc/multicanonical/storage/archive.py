"""The container of results and checkpoints.

A file is an .npz archive. Its member `jaxmc` is JSON text that holds the format's number and the
record, in which every array is replaced by the name of its own member. A record is plain data:
numbers, text, arrays, lists, tuples and dictionaries. Reading one runs no code.
"""

import json
import zlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np

from jaxmc.errors import InputError

FORMAT = 2


def write(file: BinaryIO, record: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, np.generic) and isinstance(value.item(), int | float | str):
            return value.item()
        if hasattr(value, "__array__") and not (array := np.asarray(value)).dtype.hasobject:
            # NumPy's format has no name for bfloat16 and its kin, which float32 holds exactly.
            name += "'" * (name in arrays) * len(arrays)  # keys with dots can spell a name twice
            arrays[name] = array.astype(np.float32) if array.dtype.isbuiltin == 2 else array
            return {"array": name}
        if isinstance(value, list | tuple):
            items = [encode(item, f"{name}.{i}") for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if is_dataclass(value):  # a user's own, in an example
            return encode({part.name: getattr(value, part.name) for part in fields(value)}, name)
        if isinstance(value, dict):
            return {"dict": {str(key): encode(x, f"{name}.{key}") for key, x in value.items()}}
        return value if value is None or isinstance(value, int | float | str) else str(value)

    parts = {name: encode(part, name) for name, part in record.items()}
    np.savez(
        file, jaxmc=np.array(json.dumps({"format": FORMAT, "record": parts}).encode()), **arrays
    )


def read[T](path: str | PathLike[str], interpret: Callable[[int, dict[str, Any]], T]) -> T:
    """What `interpret` makes of a file's format and record."""

    def decode(value: Any) -> Any:
        match value:
            case list():
                return [decode(item) for item in value]
            case {"array": name}:
                return archive[name]
            case {"tuple": items}:
                return tuple(decode(items))
            case {"dict": parts}:
                return {key: decode(part) for key, part in parts.items()}
        return value

    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["jaxmc"].item())
            if header["format"] <= FORMAT:
                return interpret(header["format"], decode({"dict": header["record"]}))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError, NotImplementedError, zlib.error):
        raise InputError(
            f"{path} is not a whole jaxmc result or checkpoint: it is damaged, cut short or "
            "another kind of file"
        ) from None
    raise InputError(f"{path} was written by a later version of jaxmc: upgrade to read it")
