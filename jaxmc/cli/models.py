"""The MODEL argument: a built-in model, perhaps on a graph, or one from the user's script."""

import re
import runpy
import sys
import traceback
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import jaxmc
from jaxmc.cli.graphs import GraphInput
from jaxmc.errors import InputError

if TYPE_CHECKING:
    from jaxmc.graphs.graph import Graph
    from jaxmc.multicanonical.model import Model

EXAMPLES = (
    "ising:16, ising:GRAPH, potts:12, potts:GRAPH, queens:27, magic:6, latin:9, sudoku:9, "
    "faces:4x8 or file.py:name"
)
SIZES = {"queens": 1, "magic": 1, "latin": 1, "sudoku": 1, "faces": 2}  # the most numbers


@dataclass(frozen=True)
class ModelInput(GraphInput):
    """The MODEL argument. It takes GRAPH's options, for the spin models that may name a file."""

    graph: Annotated[str, Argument(metavar="MODEL", help=f"{EXAMPLES}.")]
    weight: Annotated[
        str | None,
        Option("--couplings", "--weight", metavar="NAME", help="ising's: an attribute of GRAPH."),
    ] = None
    q: Annotated[int | None, Option("--q", "-q", help="The number of colours of potts.")] = None

    @property
    def path(self) -> Path:
        """The file that is read, if any."""
        name, _, rest = self.graph.partition(":")
        return Path(rest if name.lower() in ("ising", "potts") else self.graph.rpartition(":")[0])

    def model(self) -> "Model":
        name, _, rest = self.graph.partition(":")
        name = name.lower()
        if (name == "potts") != (self.q is not None):
            raise InputError("potts, and no other model, needs --q, its number of colours")
        if name == "potts" and rest and self.q is not None:
            if self.weight:
                raise InputError("all the bonds of potts are equal: leave out --couplings")
            return jaxmc.models.potts(self._lattice_or_graph(rest), self.q)
        if name == "ising" and rest:
            return jaxmc.models.ising(self._lattice_or_graph(rest), self.weight)
        self._check_no_file()
        if self.path.suffix.lower() == ".py":
            return _from_file(self.path, self.graph.rpartition(":")[2])
        sizes = re.fullmatch(r"-?\d{1,9}(x\d{1,9})?", rest.lower()) and rest.lower().split("x")
        if not sizes or len(sizes) > SIZES.get(name, 0):
            raise InputError(f"{self.graph!r} is not a model such as {EXAMPLES}")
        return getattr(jaxmc.models, name)(*map(int, sizes))

    def _lattice_or_graph(self, text: str) -> "int | Graph":
        if re.fullmatch(r"-?\d{1,9}", text):
            self._check_no_file()
            return int(text)
        given = {field.name: getattr(self, field.name) for field in fields(GraphInput)}
        return replace(GraphInput(**given), graph=text).load()

    def _check_no_file(self) -> None:
        for field in fields(GraphInput)[2:]:
            if getattr(self, field.name) != field.default:
                option = field.name.replace("weight", "couplings").replace("_", "-")
                raise InputError(f"--{option} is for a graph file, as in ising:bonds.csv")


def _from_file(path: Path, name: str) -> "Model":
    """Run the user's script, as they asked, and take the model that it names."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    from jaxmc.backends.devices import initialize_backends

    initialize_backends()  # before the script uses JAX
    sys.path.insert(0, str(path.resolve().parent))  # as Python does, for the modules beside it
    try:
        names = runpy.run_path(str(path), run_name=path.stem)
        model = names.get(name)
        model = model() if callable(model) else model
    except Exception as error:
        # `extract_tb` would load the source, which is deprecated for a module without `__spec__`.
        frames = traceback.walk_tb(error.__traceback__)
        line_numbers = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
        location = f"{path}, line {line_numbers[-1]}" if line_numbers else path
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{location}: {kind}{error}") from error
    if not isinstance(model, jaxmc.Model):
        found = ", ".join(key for key, value in names.items() if isinstance(value, jaxmc.Model))
        raise InputError(f"{path} has no jaxmc.Model named {name!r}: it has {found or 'none'}")
    return replace(model, name=f"{path.name}:{name}") if model.name == jaxmc.Model.name else model
