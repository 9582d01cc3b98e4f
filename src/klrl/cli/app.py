"""The entry point. A user's mistake ends as one line and a non-zero exit."""

import sys
import traceback
from collections.abc import Sequence

import gymnasium
import typer

from klrl import EnvError
from klrl.cli.evaluate import evaluate
from klrl.cli.info import info
from klrl.cli.lifelong import lifelong
from klrl.cli.output import printable
from klrl.cli.plot import plot
from klrl.cli.reproduce import reproduce
from klrl.cli.train import train

_MISTAKES = (ValueError, TypeError, OSError, MemoryError, EnvError, gymnasium.error.Error)

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (train, lifelong, evaluate, plot, info, reproduce):
    app.command()(_command)


@app.callback()
def klrl() -> None:
    """Kernel reinforcement learning from few samples."""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(list(arguments) or ["--help"], prog_name="klrl", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), status=2)
    except Exception as error:
        if place := _place_in_env(error):
            return _fail(f"the environment raised {error!r} at {place}", status=1)
        if isinstance(error, _MISTAKES):
            return _fail(str(error) or type(error).__name__, status=1)
        raise


def _place_in_env(error: Exception) -> str | None:
    """The line that raised `error`, if it was inside one of an environment's methods."""
    frames = list(traceback.walk_tb(error.__traceback__))
    if not any(isinstance(frame.f_locals.get("self"), gymnasium.Env) for frame, _ in frames):
        return None
    frame, line = frames[-1]
    return f"{frame.f_code.co_filename}:{line}"


def _fail(message: str, *, status: int) -> int:
    print(f"klrl: {printable(' '.join(message.split()))}", file=sys.stderr)
    return status
