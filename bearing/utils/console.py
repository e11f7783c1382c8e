"""Messages, tables and progress bars. User-supplied text is never interpreted as markup or control codes.

Importing rich takes longer than diagnosing a file, so it is imported only when the output is a terminal.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, TextIO


def replace_control_characters(text: object) -> str:
    """Replace control characters other than the newline, and lone surrogates, with ``?``."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text))


def print_message(text: str, *, style: str = "") -> None:
    """Print to stdout, in a rich `style` if it is a terminal."""
    _print_styled(text, style, sys.stdout)


def print_warning(text: str, *, style: str = "yellow") -> None:
    """Print to stderr, in a rich `style` if it is a terminal."""
    _print_styled(text, style, sys.stderr)


def print_note(text: str, output_format: str, *, style: str = "yellow") -> None:
    """Print to stdout if `output_format` is ``table``, and otherwise to stderr, so that stdout stays parseable."""
    _print_styled(text, style, sys.stdout if output_format == "table" else sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to stdout: folded to the width of a terminal, or else as aligned plain text."""
    if not sys.stdout.isatty():  # Nothing needs folding, and rich takes a second for a thousand rows.
        lines = [list(map(replace_control_characters, row)) for row in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        print_message("\n".join(["", *("   ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines), ""]))
        return
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in header:
        table.add_column(replace_control_characters(title), overflow="fold")
    for row in rows:
        table.add_row(*map(replace_control_characters, row))
    _create_console(sys.stdout).print(table)


def create_progress_bar() -> Any:
    """Create a context manager for rich's `Progress`, or for a no-op substitute if stderr is not a terminal."""
    if not sys.stderr.isatty():
        return nullcontext(_NullProgress())
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=_create_console(sys.stderr),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    )


class _NullProgress:
    def track(self, steps: Iterable[Any], **_: Any) -> Iterable[Any]:
        return steps

    def _ignore_call(self, *_: Any, **__: Any) -> None:
        pass

    add_task = update = _ignore_call


def _print_styled(text: str, style: str, stream: TextIO) -> None:
    if style and stream.isatty():
        _create_console(stream).print(replace_control_characters(text), style=style, soft_wrap=True)
    else:
        print(replace_control_characters(text), file=stream, flush=True)


def _create_console(stream: TextIO) -> Any:
    from rich.console import Console

    return Console(file=stream, markup=False, highlight=False, emoji=False)
