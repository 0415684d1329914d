"""Averages of the statistic and the observables, reweighted to a temperature."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxmc.errors import InputError
from jaxmc.multicanonical.binning import Floats
from jaxmc.multicanonical.jackknife import Jackknife, stderr
from jaxmc.multicanonical.observables.slices import Averages, Slices, named


@dataclass(frozen=True, eq=False)
class Thermal:
    """The statistic as an energy, with Boltzmann's constant 1. Fields have `temperature`'s shape.

    Attributes:
        mean, variance: of the statistic.
        heat_capacity: `variance / temperature**2`.
        free_energy: -temperature ln Z, where Z sums exp(-statistic / temperature) over all states,
            or averages it over their law if the model has no `log_size`.
        observables: the average of each, with its own shape after that of `temperature`.
    """

    temperature: Floats
    mean: Floats
    mean_stderr: Floats
    variance: Floats
    variance_stderr: Floats
    heat_capacity: Floats
    heat_capacity_stderr: Floats
    free_energy: Floats
    free_energy_stderr: Floats
    observables: Averages
    observables_stderr: Averages
    _replicas: Averages = field(repr=False)

    @classmethod
    def of(cls, jackknife: Jackknife, temperature: ArrayLike) -> "Thermal":
        given = np.asarray(temperature)
        if given.dtype.kind not in "iuf" or np.isnan(given).any() or not given.all():
            raise InputError(f"a temperature must be a number other than 0, not {temperature!r}")
        slices, given = Slices.of(jackknife), given.astype(float)
        found = np.empty((len(slices.log_mass), *given.shape, 3 + slices.observed.shape[2]))
        for index, each in np.ndenumerate(given):
            if not slices.supports(1 / each):
                remedy = "give levels or bin_edges that reach further, or are narrower"
                raise InputError(
                    f"temperature {each:g} needs values that this run hardly visited: it supports "
                    f"{slices.temperatures(np.sign(each))}; for others, "
                    f"{remedy if jackknife.job.whole_law else 'use density_of_states'}"
                )
            found[:, *index] = slices.at(1 / each)
        mean, variance, log_z = np.moveaxis(found[..., :3], -1, 0)
        with np.errstate(invalid="ignore"):
            scalars = mean, variance, variance / given**2, -given * log_z
        observed = named(found[..., 3:], slices.shapes)
        fields: list[Any] = [x for each in scalars for x in (each[0], stderr(each)[()])]
        fields += [{name: each[0] for name, each in observed.items()}]
        fields += [{name: stderr(each)[()] for name, each in observed.items()}, observed]
        return cls(given[()], *fields)

    def derive(self, function: Callable[[Averages], ArrayLike]) -> tuple[Floats, Floats]:
        """A function of the averaged observables, and its standard error by jackknife.

        `function` is given a dictionary like `observables`, for one temperature at a time.
        """
        if not self._replicas:
            raise InputError("derive needs a model with observables")
        shape = len(next(iter(self._replicas.values()))), *np.shape(self.temperature)
        try:
            values = np.array(
                [function({k: x[i] for k, x in self._replicas.items()}) for i in np.ndindex(shape)],
                float,
            )
        except KeyError as error:
            names = ", ".join(self._replicas)
            raise InputError(
                f"derive's function asks for {error}: the observables are {names}"
            ) from None
        values = values.reshape(*shape, *values.shape[1:])
        return values[0], stderr(values)[()]

    def to_dict(self) -> dict[str, Floats]:
        """Columns with a row for each temperature, as for `pandas.DataFrame`."""
        scalars = {name: np.ravel(x) for name, x in vars(self).items() if not isinstance(x, dict)}
        return scalars | columns(
            self.observables, self.observables_stderr, np.ndim(self.temperature), scalars
        )


def columns(values: Averages, errors: Averages, axes: int, taken: Any) -> dict[str, Floats]:
    """A column for each number of each observable, and one for its error. Rows are `axes` deep."""
    table = {}
    for name, value in values.items():
        for index in np.ndindex(np.shape(value)[axes:]):
            title = f"{name}{list(index)}" if index else name
            title = f"observables.{title}" if title in taken else title
            table[title] = np.asarray(value)[..., *index].ravel()
            table[f"{title}_stderr"] = np.asarray(errors[name])[..., *index].ravel()
    return table
