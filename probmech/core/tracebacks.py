"""Finding the user's own lines in a traceback that runs through JAX, NumPyro and probmech."""

import traceback
from pathlib import Path

from probmech.core.user_code import may_hold_a_model

_MAX_FRAMES = 5


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The user's frames, outermost first, on through the errors that caused this one."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if may_hold_a_model(f.filename)]
    if error.__cause__ is not None:
        frames += [frame for frame in _own_frames(error.__cause__) if frame not in frames]
    return frames


def describe(error: BaseException) -> str:
    """The message and the user's innermost line, short enough to keep in a result."""
    places = [f" ({Path(f.filename).name}, line {f.lineno})" for f in _unmentioned(error)]
    return _message(error) + "".join(places[-1:])


def explain(error: BaseException) -> str:
    """A traceback of the user's own lines alone."""
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).rstrip()
    return "".join(traceback.format_list(_unmentioned(error)[-_MAX_FRAMES:])) + _message(error)


def _unmentioned(error: BaseException) -> list[traceback.FrameSummary]:
    """The user's frames, less any that the message quotes itself, as a ModelError's may."""
    return [f for f in _own_frames(error) if f'"{f.filename}", line {f.lineno}\n' not in str(error)]


def _message(error: BaseException) -> str:
    """The error's type and text, without JAX's remark on the frames that it hid."""
    notes = [note for note in getattr(error, "__notes__", []) if "For simplicity, JAX" not in note]
    return "\n".join([f"{type(error).__name__}: {error}".removesuffix(": "), *notes])
