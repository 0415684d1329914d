"""A file for each thing that is counted: its states, moves and statistic."""

from jaxmc.models.faces import faces
from jaxmc.models.gaussian import gaussian
from jaxmc.models.ising import ising
from jaxmc.models.latin import latin
from jaxmc.models.magic import magic
from jaxmc.models.potts import potts
from jaxmc.models.queens import queens
from jaxmc.models.sudoku import sudoku
from jaxmc.paths.edges import edges

__all__ = [
    "edges",
    "faces",
    "gaussian",
    "ising",
    "latin",
    "magic",
    "potts",
    "queens",
    "sudoku",
]
