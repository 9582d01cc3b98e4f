"""The entry point. A user's mistake ends as one line and a non-zero exit."""

import atexit
import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import gymnasium
import typer

from klrl import EnvError
from klrl._parallel import WORKER_NOTE
from klrl.cli.evaluate import evaluate
from klrl.cli.export import export
from klrl.cli.info import info
from klrl.cli.lifelong import lifelong
from klrl.cli.output import Output, divert_stdout, notify, show, stdout_diverted
from klrl.cli.plot import plot
from klrl.cli.reproduce import reproduce
from klrl.cli.train import train
from klrl.cli.video import RenderError

_USER_ERRORS = (ValueError, TypeError, OSError, MemoryError, EnvError, gymnasium.error.Error)


def _showing(command: Callable[..., Output]) -> Callable[..., None]:
    """With --json, whatever an environment prints goes to standard error."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        as_json = options.get("as_json", False)
        with stdout_diverted() if as_json else nullcontext():
            output = command(**options)
        show(output, as_json=as_json)

    return run


app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (train, lifelong, evaluate, export, plot, info, reproduce):
    app.command()(_showing(_command))


@app.callback()
def klrl() -> None:
    """Kernel reinforcement learning from few samples."""


def main(arguments: Sequence[str] | None = None) -> int:
    status = _run(sys.argv[1:] if arguments is None else arguments)
    if arguments is None and "--json" in sys.argv and sys.stdout:
        atexit.register(divert_stdout)  # C's buffers and other exit handlers may still print.
    return status


def _run(arguments: Sequence[str]) -> int:
    try:
        return app(list(arguments) or ["--help"], prog_name="klrl", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), status=2)
    except Exception as error:
        if not isinstance(error, RenderError) and (place := _place_in_env(error)):
            return _fail(f"the environment raised {error!r} at {place}", status=1)
        if isinstance(error, _USER_ERRORS):
            return _fail(str(error) or type(error).__name__, status=1)
        for note in getattr(error, "__notes__", ()):
            if note.startswith(WORKER_NOTE):
                return _fail(f"{error!r} was {note}", status=1)
        raise


def _place_in_env(error: Exception) -> str | None:
    """The line that raised `error`, if it was inside one of an environment's methods."""
    frames = list(traceback.walk_tb(error.__traceback__))
    if not any(isinstance(frame.f_locals.get("self"), gymnasium.Env) for frame, _ in frames):
        return None
    frame, line = frames[-1]
    return f"{frame.f_code.co_filename}:{line}"


def _fail(message: str, *, status: int) -> int:
    notify(f"klrl: {' '.join(message.split())}")
    return status
