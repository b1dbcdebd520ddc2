"""The command line. Everything heavy is imported by the command that needs it."""

import io
import json
import pickle
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

import probmech as pb
from probmech.core import tracebacks

_FAILED, _INTERRUPTED = 1, 130
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_traceback_option = click.option(
    "--traceback", "verbose", is_flag=True, help="Show the whole traceback of an error."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="probmech")
def main() -> None:
    """How irrational may the participants be before a mechanism stops working?"""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that have no γ


def _settings(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    split = [pair.partition("=") for pair in pairs]
    for name, equals, value in split:
        if not (name and equals):
            raise click.BadParameter(f"write NAME=VALUE, not {name + equals + value!r}.")
    return {name.strip(): value for name, _, value in split}


@main.command(short_help="Run a study, print its summary, and save its result and figure.")
@click.argument("path", metavar="STUDY.py", type=_FILE)
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder for STUDY.nc and STUDY.png; by default the current one.",
)
@click.option("--seed", metavar="N", type=click.IntRange(0), help="The seed; 0 by default.")
@click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_settings,
    help="An argument of the study, a parameter of its margins, or an option of pb.robustness. "
    "May be repeated.",
)
@click.option(
    "--workers", metavar="N", type=click.IntRange(1), help="Run sweeps in N local processes."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run sweeps on this Dask scheduler.")
@_traceback_option
def run(
    path: Path,
    out: Path,
    seed: int | None,
    settings: dict[str, str],
    workers: int | None,
    scheduler: str | None,
    verbose: bool,
) -> None:
    """Run STUDY.py, print its summary, and save STUDY.nc and STUDY.png.

    The file defines `margin` or `margins`, or a function `study` that returns a result or margins.
    Ctrl-C keeps the valid bracket, or the points of a sweep, reached so far.
    """
    if workers and scheduler:
        raise click.UsageError("Give --workers or --scheduler, not both.")
    if seed is not None and "seed" in settings:
        raise click.UsageError("Give --seed or --set seed=, not both.")
    with _plain_messages(verbose):
        from probmech.cli import study
        from probmech.core.files import prepare_folder

        prepare_folder(out)
        namespace = study.load(path)
        with _executor(workers, scheduler) as executor:
            result = study.run(namespace, settings, seed, executor)
        result.attrs["study"] = json.dumps({"file": path.name, "seed": seed, "set": settings})
        # Each step stands alone, and saving comes first: nothing may cost the user the result.
        succeeded = [
            _save(result, out / f"{path.stem}.nc", verbose),
            _present(namespace, "summary", lambda make: click.echo(make(result)), verbose),
            _draw(namespace, result, out / f"{path.stem}.png", verbose),
        ]
    if _anywhere(result, "stopped", "interrupted"):
        sys.exit(_INTERRUPTED)
    if not all(succeeded) or _anywhere(result, "status", "error"):
        sys.exit(_FAILED)


@main.command(short_help="Print the summary of a saved result.")
@click.argument("path", metavar="RESULT.nc", type=_FILE)
@click.option(
    "--plot",
    "picture",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw it, as .png, .pdf or .svg.",
)
@_traceback_option
def show(path: Path, picture: Path | None, verbose: bool) -> None:
    """Print the summary of RESULT.nc, which `probmech run` or pb.save wrote."""
    with _plain_messages(verbose):
        result = pb.load(path)
        click.echo(pb.summary(result))
        if picture:
            _write_figure(pb.plot(result), picture)


def _executor(workers: int | None, scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler:
        try:
            from distributed import Client
        except ImportError:
            raise click.UsageError(
                "--scheduler needs Dask: pip install 'probmech[dask]'."
            ) from None
        return Client(scheduler, timeout=10)
    if workers and workers > 1:
        from probmech.sweeps.executors import process_pool

        return process_pool(workers)
    return nullcontext()


@contextmanager
def _plain_messages(verbose: bool) -> Iterator[None]:
    """Show warnings and errors without the frames of libraries."""
    with warnings.catch_warnings():
        if not verbose:
            warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
        try:
            yield
        except KeyboardInterrupt:
            _say("Interrupted before there was a result.")
            sys.exit(_INTERRUPTED)
        except click.ClickException:
            raise
        except Exception as error:
            _explain(error, verbose)
            sys.exit(_FAILED)


def _say(message: str) -> None:
    click.echo(message, err=True)


def _explain(error: Exception, verbose: bool) -> None:
    if verbose:
        _say("".join(traceback.format_exception(error)).rstrip())
    else:
        _say(tracebacks.explain(error))


def _attempt(action: Callable[[], Any], failure: str, verbose: bool) -> bool:
    try:
        action()
    except Exception as error:
        _say(failure)
        _explain(error, verbose)
        return False
    return True


def _save(result: Any, path: Path, verbose: bool) -> bool:
    if _attempt(lambda: pb.save(result, path), f"Could not save {path}.", verbose):
        _say(f"Saved {path}")
        return True
    _attempt(lambda: _rescue(result, path), "Could not keep a copy either.", verbose)
    return False


def _rescue(result: Any, path: Path) -> None:
    spare = Path(tempfile.mkdtemp(prefix="probmech-")) / path.name
    try:
        pb.save(result, spare)
    except ValueError:  # netCDF cannot hold it
        spare = spare.with_suffix(".pickle")
        spare.write_bytes(pickle.dumps(result))
    _say(f"The result is in {spare} instead.")


def _present(
    namespace: Mapping[str, Any], name: str, use: Callable[[Any], Any], verbose: bool
) -> bool:
    """Use the study's own `summary` or `plot`, or else the standard one. False if its own fails."""
    own = namespace[name] if callable(namespace.get(name)) else None
    if own and _attempt(lambda: use(own), f"The study's own {name} failed.", verbose):
        return True
    _attempt(lambda: use(getattr(pb, name)), f"There is no {name} of this result.", verbose)
    return own is None


def _draw(namespace: Mapping[str, Any], result: Any, path: Path, verbose: bool) -> bool:
    def redraw(make: Callable[[Any], Any]) -> None:
        path.unlink(missing_ok=True)  # an earlier run's figure must not pass for this one's
        _write_figure(make(result), path)

    return _present(namespace, "plot", redraw, verbose)


def _write_figure(figure: Any, path: Path) -> None:
    from probmech.core.files import write_atomically

    if not hasattr(figure, "savefig"):
        raise TypeError(f"plot must return a Matplotlib Figure, not {type(figure).__name__}.")
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:] or "png", dpi=150)
    write_atomically(path, buffer.getvalue())
    _say(f"Saved {path}")


def _anywhere(result: Any, name: str, value: str) -> bool:
    return name in result.data_vars and value in result[name].values.ravel().tolist()
