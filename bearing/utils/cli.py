"""What all commands share: ``--help``, error reporting with an exit status, and shell quoting."""

import gc
import io
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from bearing.utils.console import print_warning
from bearing.utils.errors import InputError

EXIT_BAD_INPUT = 2
EXIT_STATUS_BY_WARNING = {"watch": 3, "alert": 4, "danger": 5}
EXIT_INTERRUPTED = 130
TRAINING_ONLY_MODULES = {
    "torch",
    "lightning",
    "torchvision",
    "torchmetrics",
    "wandb",
    "optuna",
    "sklearn",
    "onnx",
    "onnxscript",
}


def format_command(name: str, arguments: Iterable[str]) -> str:
    """Format a ``bearing`` command for the current shell, without `output_dir` so that it can be repeated."""
    script = shutil.which("bearing")
    is_on_path = script and Path(script).resolve().parent == Path(sysconfig.get_path("scripts")).resolve()
    program = ["bearing"] if is_on_path else [sys.executable, "-m", "bearing"]
    return quote_command(
        [*program, name, *(argument for argument in arguments if not argument.startswith("output_dir="))]
    )


def quote_command(arguments: Iterable[str]) -> str:
    """Join arguments into a command line, quoted for this platform's shell.

    >>> quote_command(["bearing", "train", "seed=1"])
    'bearing train seed=1'
    """
    return " ".join(map(_quote_for_windows, arguments)) if sys.platform == "win32" else shlex.join(arguments)


def _quote_for_windows(argument: str) -> str:
    """Quote with double quotes, the only kind that both cmd and PowerShell accept."""
    # PowerShell splits a bare argument that begins with a dash at its first dot.
    if re.fullmatch(r"-\w+|[\w./\\][\w.=:/\\+-]*", argument):
        return argument
    # Backslashes are literal, except before a quote.
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", argument) + '"'


def raise_gc_threshold() -> None:
    """Run the garbage collector less often, for a command whose objects nearly all live until it exits."""
    gc.set_threshold(100_000)


def run_command(
    command: Callable[[list[str]], int | None], usage: str | Callable[[list[str]], str], arguments: Sequence[str] | None
) -> int:
    """Run a command, and report expected errors as one message with no traceback.

    Parameters
    ----------
    command : callable
        Takes the arguments, and returns an exit status or None for 0.
    usage : str or callable
        The text of ``--help``, or a function that formats it from the other arguments.
    arguments : sequence of str or None
        None reads ``sys.argv``.

    Returns
    -------
    int
        The exit status.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    other_arguments = [argument for argument in arguments if argument not in ("--help", "-h")]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A character that the terminal cannot encode must not abort a run.
    try:
        if other_arguments != arguments:
            print(usage(other_arguments) if callable(usage) else usage)
            return 0
        return command(arguments) or 0
    except BrokenPipeError:
        # The reader has closed the pipe. Redirect stdout, so that the flush at exit does not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except InputError as error:
        print_warning(f"Error: {error}", style="red")
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        print_warning(f"Error: {location}{error.strerror or error}.", style="red")
    except ModuleNotFoundError as error:
        if error.name not in TRAINING_ONLY_MODULES:
            raise
        print_warning(
            f"Error: This needs {error.name}, which the small install omits. Install the whole package, "
            "or give diagnose an ONNX file that `bearing export` wrote.",
            style="red",
        )
    except KeyboardInterrupt as interrupt:
        print_warning(f"Interrupted. {interrupt}".strip())
        return EXIT_INTERRUPTED
    return EXIT_BAD_INPUT
