"""Which expression of a user's source made an equation of a jaxpr."""

import ast
import dis
import linecache
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType
from typing import NamedTuple

from jax.extend.core import JaxprEqn

from probmech.core.user_code import belongs_to, is_users
from probmech.engine.jaxpr.dataflow import Node
from probmech.engine.jaxpr.structure import callee
from probmech.protocol import ModelError

Span = tuple[int | None, ...]  # first line, last line, first column, last column


class Place(NamedTuple):
    """Where a user's function asked JAX for something."""

    code: CodeType
    offset: int
    called: str  # the function or method of JAX that it called; "" for a jitted one
    within: tuple[str, ...] = ()  # JAX's jitted functions around the equation, outermost first

    @property
    def span(self) -> Span:
        return next(islice(self.code.co_positions(), self.offset // 2, None))

    @property
    def quoted(self) -> str:
        """The line, as text to end a message with."""
        file, line = self.code.co_filename, self.span[0] or 0
        return f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'

    def error(self, text: str) -> ModelError:
        return ModelError(text + self.quoted)

    def _syntax(self) -> list[ast.AST]:
        """The nodes of the syntax tree that end here. There are none without the source."""
        _, last_line, _, last_column = self.span
        source = "".join(linecache.getlines(self.code.co_filename))
        return _by_end(source).get((last_line, last_column), [])

    @property
    def is_discarded(self) -> bool:
        """Whether this is a whole statement, whose value is thrown away."""
        steps = [*dis.get_instructions(self.code)]
        at = sum(step.offset <= self.offset for step in steps)
        return steps[at - 1].opname.startswith("CALL") and steps[at].opname == "POP_TOP"

    @property
    def names_a_mode(self) -> bool:
        """Whether the call says what an index out of range is to mean."""
        if not (found := self._syntax()):
            return any(word in self.code.co_consts for word in ("clip", "drop", "fill", "wrap"))
        calls = [x for x in found if isinstance(x, ast.Call)]
        return any(word.arg in ("mode", "fill_value") for x in calls for word in x.keywords)


@lru_cache(maxsize=32)
def _by_end(source: str) -> dict[tuple[int | None, int | None], list[ast.AST]]:
    """Python reports a method call from the method's name on, so only its end is reliable."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # a notebook's cell with a magic in it
        return {}
    found: dict[tuple[int | None, int | None], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.expr):
            found.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
    return found


@lru_cache(maxsize=1024)
def _is_jax(filename: str) -> bool:
    return belongs_to(filename, ["jax"])


def frames(equation: JaxprEqn) -> Iterator[tuple[CodeType, int]]:
    """The calls that led to `equation`, innermost first."""
    traceback = equation.source_info.traceback
    return zip(*traceback.raw_frames(), strict=True) if traceback else iter(())


def place_of_equation(equation: JaxprEqn) -> Place | None:
    """None if NumPyro or probmech asked for `equation`."""
    called = ""
    for code, offset in frames(equation):
        if is_users(code.co_filename):
            return Place(code, offset, called)
        if _is_jax(code.co_filename):
            called = code.co_name
        elif code.co_name != "__getitem__":  # a space's values pass on the user's own index
            return None
    return None


def calls_a_library(call: JaxprEqn) -> bool:
    if call.primitive.name == "call_hi_primitive":
        return True
    inner = callee(call)
    file = inner and inner.jaxpr.debug_info.func_filename
    return not (file and is_users(file))


def place_of(node: Node) -> Place | None:
    """The inside of a library's jit is cached with its first caller's frames, so go by the call."""
    for depth, call in enumerate(node.calls):
        if calls_a_library(call):
            names = tuple(inner.params.get("name", "") for inner in node.calls[depth:])
            place = place_of_equation(call)
            return place and place._replace(called="", within=names)
    return place_of_equation(node.equation)
