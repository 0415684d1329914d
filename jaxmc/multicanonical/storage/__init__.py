"""Results and checkpoints in files: `archive` is the container, and `schema` says what goes in."""

from jaxmc.multicanonical.storage.files import Checkpoint, load, write_result
from jaxmc.multicanonical.storage.saved import Saved

__all__ = ["Checkpoint", "Saved", "load", "write_result"]
