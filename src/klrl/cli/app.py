"""The entry point. A user's mistake ends as one line and a non-zero exit."""

import sys
from collections.abc import Sequence

import gymnasium
import typer

from klrl import EnvError
from klrl.cli.output import printable
from klrl.cli.reproduce import reproduce

_MISTAKES = (ValueError, TypeError, OSError, MemoryError, EnvError, gymnasium.error.Error)

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (reproduce,):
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
    except _MISTAKES as error:
        return _fail(str(error) or type(error).__name__, status=1)


def _fail(message: str, *, status: int) -> int:
    print(f"klrl: {printable(' '.join(message.split()))}", file=sys.stderr)
    return status
