"""Loading results, and the checkpoints that let a run outlive its process."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from jaxmc.errors import InputError
from jaxmc.files import replacing
from jaxmc.multicanonical.job import Fingerprint
from jaxmc.multicanonical.results import Density, Estimate, Result
from jaxmc.multicanonical.storage import archive, format1, schema


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A run between two slices. It says nothing of devices, so it resumes on any.

    Attributes:
        kind: the method that made it, which alone knows what `run` holds.
        name: of the job.
        work: the units that are done.
        run: plain data; see `archive`.
        result: if the run has finished.
    """

    kind: str
    name: str
    seed: int
    chains: int
    work: int
    fingerprint: Fingerprint
    run: dict[str, Any]
    result: Estimate | Density | None = None

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        if (checkpoint := archive.read(path, _contents)[0]) is None:
            raise InputError(f"{path} holds a result, not a checkpoint: choose another name")
        return checkpoint

    def save(self, path: Path) -> None:
        """Replace `path`, whole or not at all."""
        record = {"checkpoint": _CHECKPOINT.dump(self), "result": schema.RESULT.dump(self.result)}
        with replacing(path) as file:
            archive.write(file, record)


_CHECKPOINT = schema.record(
    Checkpoint, "kind name seed chains work run", fingerprint=schema.FINGERPRINT
)


def load(path: str | PathLike[str]) -> Estimate | Density:
    """Read a saved result, or the result in the checkpoint of a finished run."""
    if (result := archive.read(path, _contents)[1]) is None:
        raise InputError(f"{path} is the checkpoint of an unfinished run: run it again to resume")
    return result


def write_result(file: BinaryIO, result: Result) -> None:
    archive.write(file, {"result": schema.RESULT.dump(result)})


def _contents(
    format: int, record: dict[str, Any]
) -> tuple[Checkpoint | None, Estimate | Density | None]:
    record = format1.migrated(record) if format == 1 else record
    checkpoint, result = (
        _CHECKPOINT.load(record.get("checkpoint")),
        schema.RESULT.load(record["result"]),
    )
    return checkpoint and replace(checkpoint, result=result), result
