"""Study files: loading one, filling in its settings, and getting its result."""

import difflib
import inspect
import runpy
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import xarray as xr

from probmech.cli.settings import for_argument, for_parameter, for_range
from probmech.core import validation as check
from probmech.protocol import Margin
from probmech.solvers.robustness import robustness
from probmech.sweeps.factories import is_factory, parameters_of, with_params

_ENTRIES = ("study", "margin", "margins")


class StudyError(Exception):
    """The file, or what was asked of it, does not follow the rules for studies."""


def load(path: Path) -> dict[str, Any]:
    """Run the file, and return what it defines. It may import the modules beside it."""
    path = path.resolve()
    folder = path.parent
    sys.path.insert(0, str(folder))
    try:
        namespace = runpy.run_path(str(path), run_name="probmech_study")
    finally:
        # Last from here on, so that a study called signal.py hides no library from the workers.
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
    for module in list(sys.modules.values()):
        source = getattr(module, "__dict__", {}).get("__file__")
        if source and Path(source).parent == folder and module.__name__ in sys.modules:
            # Workers on other machines do not have these files.
            cloudpickle.register_pickle_by_value(module)
    return namespace


def run(
    namespace: Mapping[str, Any],
    settings: Mapping[str, str],
    seed: int | None,
    executor: Any,
    ranges: Mapping[str, str] | None = None,
) -> xr.Dataset | xr.DataTree:
    """Call the study, or solve its margins; or, given `ranges`, design them.

    `settings` and `ranges` are as typed on the command line.
    """
    entry = next((name for name in _ENTRIES if name in namespace), None)
    if entry is None:
        raise StudyError(
            "The file defines none of `study`, `margin` and `margins`. Assign a margin to "
            "`margin`, or define a function `study` that returns a result."
        )
    found, left = namespace[entry], dict(settings)
    offered = {k: v for k, v in {"seed": seed, "executor": executor}.items() if v is not None}
    arguments: list[str] = []
    if is_factory(found):
        arguments = list(_arguments(found))
        found = _call(found, left, offered)
    if ranges is not None:
        return _design(
            namespace, found, ranges, left, arguments, {"seed": seed or 0, "executor": executor}
        )
    if isinstance(found, xr.DataArray):
        found = found.to_dataset(name=found.name or "value")
    if isinstance(found, xr.Dataset | xr.DataTree):
        _refuse_unknown(left, arguments)
    else:
        found = _solve(_margins(found, entry), left, arguments, seed)
        offered.pop("seed", None)
    for name in offered:
        flag = "--seed" if name == "seed" else "--workers or --scheduler"
        warnings.warn(f"{flag} had no effect: the study takes no `{name}`.", stacklevel=2)
    return found


def _arguments(study: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    listed = inspect.signature(study).parameters.items()
    return {name: a for name, a in listed if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)}


def _call(study: Callable[..., Any], left: dict[str, str], offered: dict[str, Any]) -> Any:
    """Call the study with what it takes, removing that from `left` and `offered`."""
    signature, named = inspect.signature(study), _arguments(study)
    takes_any = any(a.kind is a.VAR_KEYWORD for a in signature.parameters.values())
    given = {
        k: for_argument(k, left.pop(k), named.get(k)) for k in list(left) if k in named or takes_any
    }
    given |= {k: offered.pop(k) for k in list(offered) if k in named or takes_any}

    # Other names may be meant for margins that it returns. A study that solves for itself
    # returns none, and should not run for minutes before a misspelling is reported.
    if {"seed", "executor"} & set(named) or "Data" in str(signature.return_annotation):
        _refuse_unknown(left, named)
    defaults = {"seed": 0, "executor": None}
    for name, argument in named.items():
        if name not in given and argument.default is argument.empty:
            if name not in defaults:
                _refuse_unknown(left, named)
                raise StudyError(f"This study needs a value for {name}: add --set {name}=VALUE.")
            given[name] = defaults[name]
    return study(**given)


def _margins(found: object, entry: str) -> list[Margin]:
    try:
        return check.margins(found)
    except TypeError:
        raise StudyError(
            f"`{entry}` gave {type(found).__name__}. It must give an xarray Dataset, a margin or "
            "a list of margins."
        ) from None


def _solve(
    margins: list[Margin], settings: Mapping[str, str], arguments: list[str], seed: int | None
) -> xr.Dataset:
    changed, options = _sort_out(settings, margins, _arguments(robustness), arguments)
    return robustness(*with_params(margins, **changed), **{"seed": seed or 0, **options})


def _design(
    namespace: Mapping[str, Any],
    found: object,
    typed: Mapping[str, str],
    settings: Mapping[str, str],
    arguments: list[str],
    defaults: dict[str, Any],
) -> xr.Dataset:
    from probmech.designer.design import design

    if isinstance(found, xr.DataArray | xr.Dataset | xr.DataTree):
        raise StudyError("`study` gave a result, but a design needs margins. Use `probmech run`.")
    margins = _margins(found, "study" if arguments else "margins")
    ranges = {**namespace.get("ranges", {}), **{k: for_range(k, text) for k, text in typed.items()}}
    if not ranges:
        raise StudyError(
            "Say what to choose, with --range NAME=LOW,HIGH or a dict `ranges` in the file. The "
            f"parameters are: {', '.join(parameters_of(margins)) or 'none'}."
        )
    known = {k: v for k, v in _arguments(design).items() if v.kind is v.KEYWORD_ONLY}
    goal = _margins(namespace["maximize"], "maximize") if "maximize" in namespace else []
    del known["maximize"]
    changed, options = _sort_out(
        settings, [*margins, *goal], _arguments(robustness) | known, arguments
    )
    if "gamma" in options:
        if len(goal) != 1:
            raise StudyError("--set gamma needs the file to define one margin, `maximize`.")
        (options["maximize"],) = with_params(goal, **changed)
    return design(with_params(margins, **changed), ranges, **defaults | options)


def _sort_out(
    settings: Mapping[str, str],
    margins: list[Margin],
    options: Mapping[str, inspect.Parameter],
    arguments: list[str],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that are parameters of the margins, and those that are options."""
    params = parameters_of(margins)
    _refuse_unknown(settings, [*arguments, *params, *options])
    return (
        {k: for_parameter(k, text, params[k]) for k, text in settings.items() if k in params},
        {k: for_argument(k, text, options[k]) for k, text in settings.items() if k not in params},
    )


def _refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    known = [name for name in dict.fromkeys(known) if name != "executor"]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            raise StudyError(
                f"--set {name}: this study has no such setting. "
                + "".join(f"Did you mean {match}? " for match in close)
                + f"Known names: {', '.join(known) or 'none'}."
            )
