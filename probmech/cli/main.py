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
from typing import TYPE_CHECKING, Any

import click

import probmech as pb
from probmech.core import tracebacks

if TYPE_CHECKING:
    from probmech.cli.earlier import Earlier
    from probmech.report.storage import Result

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


def _study_options(command: Callable[..., None]) -> Callable[..., None]:
    """What `run` and `design` both take."""
    options = [
        click.argument("path", metavar="STUDY.py", type=_FILE),
        click.option(
            "--out",
            metavar="DIR",
            type=click.Path(file_okay=False, path_type=Path),
            default=".",
            help="The folder for the result and its figure; by default the current one.",
        ),
        click.option("--seed", metavar="N", type=click.IntRange(0), help="The seed; 0 by default."),
        click.option(
            "--set",
            "settings",
            metavar="NAME=VALUE",
            multiple=True,
            callback=_settings,
            help="An argument of the study, a parameter of its margins, or an option of the "
            "solver. May be repeated.",
        ),
        click.option(
            "--workers", metavar="N", type=click.IntRange(1), help="Work in N local processes."
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask scheduler."),
        _traceback_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@main.command(short_help="Run a study, print its summary, and save its result and figure.")
@_study_options
def run(**options: Any) -> None:
    """Run STUDY.py, print its summary, and save STUDY.nc and STUDY.png.

    The file defines `margin` or `margins`, or a function `study` that returns a result or margins.
    Ctrl-C keeps the valid bracket, or the points of a sweep, reached so far.
    """
    _work(ranges=None, **options)


@main.command(short_help="Choose the parameters that make a study's margins most robust.")
@click.option(
    "--range",
    "ranges",
    metavar="NAME=LOW,HIGH",
    multiple=True,
    callback=_settings,
    help="A parameter to choose, and its range. May be repeated.",
)
@_study_options
def design(**options: Any) -> None:
    """Design the margins of STUDY.py, and save STUDY-design.nc and STUDY-design.png.

    The file may define `ranges` too. If it defines a margin `maximize`, then --set gamma=... gives
    the price of robustness. Ctrl-C keeps the best design so far.
    """
    _work(**options)


def _work(
    path: Path,
    out: Path,
    seed: int | None,
    settings: dict[str, str],
    ranges: dict[str, str] | None,
    workers: int | None,
    scheduler: str | None,
    verbose: bool,
) -> None:
    if workers and scheduler:
        raise click.UsageError("Give --workers or --scheduler, not both.")
    if seed is not None and "seed" in settings:
        raise click.UsageError("Give --seed or --set seed=, not both.")
    with _plain_messages(verbose):
        from probmech.cli import study
        from probmech.core.files import prepare_folder

        prepare_folder(out)
        namespace, name = study.load(path), path.stem
        asked = {"file": path.name, "seed": seed, "set": settings}
        with _executor(workers, scheduler) as executor:
            result = study.run(namespace, settings, seed, executor, ranges)
        if ranges is not None:  # the study's own summary and plot are those of another result
            namespace, name, asked = {}, f"{name}-design", asked | {"range": ranges}
        result.attrs["study"] = json.dumps(asked)
        succeeded = _deliver(result, namespace, out, name, verbose)
    if any(_anywhere(result, name, "interrupted") for name in ("stopped", "design_stopped")):
        sys.exit(_INTERRUPTED)
    if not succeeded or _anywhere(result, "status", "error"):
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


def _attempt(action: Callable[[], object], failure: str, verbose: bool) -> bool:
    try:
        action()
    except Exception as error:
        _say(failure)
        _explain(error, verbose)
        return False
    return True


def _deliver(
    result: Result, namespace: Mapping[str, object], out: Path, name: str, verbose: bool
) -> bool:
    """Save, print and draw. Each step stands alone, and nothing may cost the user the result."""
    from probmech.cli.earlier import Earlier

    earlier = Earlier(out / f"{name}.nc", out / f"{name}.png")
    saved = _save(result, earlier, verbose)
    printed = _print(result, namespace.get("summary"), verbose)
    # The figure belongs with the saved result, so it stays if that does.
    return saved and _draw(result, namespace.get("plot"), earlier, verbose) and printed


def _save(result: Result, earlier: Earlier, verbose: bool) -> bool:
    def save() -> None:
        for kept in earlier.replace_result(result):
            _say(f"Kept the earlier, different {kept.suffix} file as {kept}")

    path = earlier.result
    if _attempt(save, f"Could not save {path}.", verbose):
        _say(f"Saved {path}")
        return True
    _attempt(lambda: _rescue(result, path), "Could not keep a copy either.", verbose)
    return False


def _rescue(result: Result, path: Path) -> None:
    spare = Path(tempfile.mkdtemp(prefix="probmech-")) / path.name
    try:
        pb.save(result, spare)
    except ValueError:  # netCDF cannot hold it
        spare = spare.with_suffix(".pickle")
        spare.write_bytes(pickle.dumps(result))
    _say(f"The result is in {spare} instead.")


def _print(result: Result, own: object, verbose: bool) -> bool:
    """Print the study's own summary, or else the standard one. False if either fails."""
    if callable(own) and _attempt(
        lambda: click.echo(own(result)), "The study's own summary failed.", verbose
    ):
        return True
    printed = _attempt(lambda: click.echo(pb.summary(result)), "The summary failed.", verbose)
    return printed and not callable(own)


def _draw(result: Result, own: object, earlier: Earlier, verbose: bool) -> bool:
    """Write the study's own figure, or else the standard one. A failure leaves the old file."""
    from probmech.report.dispatch import has_numbers

    path = earlier.figure

    def standard() -> None:
        if has_numbers(result):
            _write_figure(pb.plot(result), path)
        else:
            _say("This result has no numbers to plot.")
            earlier.retire_figure()

    if not callable(own):
        drawn = _attempt(standard, f"Could not write {path}.", verbose)
    else:
        failure = f"Could not write the study's own plot to {path}."
        drawn = _attempt(lambda: _write_figure(own(result), path), failure, verbose)
        if not drawn and not path.exists():
            _attempt(standard, "Nor the standard one.", verbose)
            return False
    if not drawn and path.is_file():
        _say(f"{path} is still that of an earlier run.")
    return drawn


def _write_figure(figure: object, path: Path) -> None:
    from probmech.core.files import write_atomically

    if not hasattr(figure, "savefig"):
        raise TypeError(f"plot must return a Matplotlib Figure, not {type(figure).__name__}.")
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:] or "png", dpi=150)
    write_atomically(path, buffer.getvalue())
    _say(f"Saved {path}")


def _anywhere(result: Result, name: str, value: str) -> bool:
    return name in result.data_vars and value in result.data_vars[name].values.ravel().tolist()
