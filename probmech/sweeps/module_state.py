"""Give a worker the values that this process has for the variables of imported modules.

A worker imports an installed package afresh, so it would not see `market.FEE = 0.6`.
"""

import importlib
import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import cloudpickle

from probmech.core.free_variables import Readings, Survey, Variable, contents, differing
from probmech.protocol import ModelError

MAX_BYTES = 2**20  # of one variable, since it travels with every task


class ModuleState(NamedTuple):
    """The variables of modules and classes that some code reads."""

    readings: Readings
    pickled: dict[Variable, bytes]
    imports: list[str]

    @classmethod
    def of(cls, code: Sequence[object]) -> Self:
        survey, pickled = Survey(code), {}
        for variable, home in survey.homes.items():
            with suppress(Exception):  # which matters only if the worker's value is another
                if len(packed := cloudpickle.dumps(contents(home)[variable.name])) <= MAX_BYTES:
                    pickled[variable] = packed
        readings = {at: value for at, value in survey.readings.items() if at[0] in survey.homes}
        return cls(readings, pickled, sorted(survey.imports))

    def impose(self, code: Sequence[object]) -> None:
        """In a worker, set the variables that `code` reads, where they differ from the sender's."""
        for name in self.imports:
            with suppress(ImportError):  # the code raises it, if it gets that far
                importlib.import_module(name)
        done: set[Variable] = set()
        while True:  # a new value may be a function, which reads further variables
            survey = Survey(code)
            stale = {variable for variable, _ in differing(self.readings, survey.readings)} - done
            if not stale:
                return
            for variable in stale:
                home, value = survey.homes[variable], self._value(variable)
                if isinstance(home, dict):
                    home[variable.name] = value
                else:
                    setattr(home, variable.name, value)
            done |= stale

    def _value(self, variable: Variable) -> object:
        if variable not in self.pickled:
            raise ModelError(
                f"{variable.owner}.{variable.name} has another value in this worker than where "
                "the sweep began, and is too large to send or cannot be pickled. Set it in the "
                "pool's initializer, or pass it as an argument with functools.partial."
            )
        return pickle.loads(self.pickled[variable])
