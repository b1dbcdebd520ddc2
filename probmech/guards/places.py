"""Which instruction of a user's function made each equation of a graph."""

import bisect
import dis
import linecache
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax
from jax.extend.core import jaxprs_in_params

from probmech.core.user_code import is_users
from probmech.game.spaces import Listed
from probmech.protocol import ModelError

_JAX = str(Path(jax.__file__).parent / "_src")


class Place(NamedTuple):
    """The instruction of a user's function that made an equation."""

    code: CodeType
    offset: int
    called: str  # the function of JAX that it called

    @property
    def instructions(self) -> list[dis.Instruction]:
        """This instruction, and the next few. Python 3.11 splits a call in two."""
        every = _instructions(self.code)
        start = bisect.bisect(every, self.offset, key=lambda instruction: instruction.offset) - 1
        return [i for i in every[start : start + 3] if i.opname != "PRECALL"]

    @property
    def is_subscript(self) -> bool:
        own = self.instructions[0]
        return own.opname == "BINARY_SUBSCR" or (own.opname, own.argrepr) == ("BINARY_OP", "[]")

    @property
    def is_power(self) -> bool:
        return "**" in self.instructions[0].argrepr or "pow" in self.called

    @property
    def keywords(self) -> tuple[str, ...]:
        """The names of the keyword arguments of this call."""
        before = [i for i in _instructions(self.code) if i.offset < self.instructions[0].offset]
        last = next(i for i in reversed(before) if i.opname != "PRECALL")
        named = last.opname == "KW_NAMES" or self.instructions[0].opname == "CALL_KW"
        return self.code.co_consts[last.arg or 0] if named else ()

    def error(self, text: str) -> ModelError:
        file = self.code.co_filename
        line = next(n for _, end, n in self.code.co_lines() if self.offset < end) or 0
        source = linecache.getline(file, line).strip()
        return ModelError(f'{text}\n  File "{file}", line {line}\n    {source}')


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _place_of(equation: Any) -> Place | None:
    """Where the user asked JAX for `equation`. None if a library did."""
    traceback, called = equation.source_info.traceback, ""
    for code, offset in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        if code.co_filename.startswith(_JAX):
            called = code.co_qualname
        elif code is not Listed.__getitem__.__code__:
            return Place(code, offset, called) if is_users(code.co_filename) else None
    return None


def users_equations(jaxpr: Any) -> Iterator[tuple[Any, Place]]:
    """The equations, at any depth, that a user's function asked JAX for directly."""
    for equation in jaxpr.eqns:
        if place := _place_of(equation):
            yield equation, place
        for inner in jaxprs_in_params(equation.params):
            # The inside of a library's jit is cached, with the frames of whoever called it first.
            file = inner.debug_info.func_filename
            if equation.primitive.name != "jit" or (file and is_users(file)):
                yield from users_equations(inner)
