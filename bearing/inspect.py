"""Show how files are read: their columns, units, lengths and rates, and what was skipped.

  bearing inspect pump.csv
  bearing inspect export.txt skip_rows=12 header=2 sample_rate=25600

The exit status is 2 if a file has no channel that can be read with these settings.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bearing.config.help import format_help
from bearing.config.overrides import pop_options, split_arguments
from bearing.config.reading import InspectOptions
from bearing.datasets.files import expand_paths
from bearing.io import RecordingStream, list_columns
from bearing.io.channels import Candidate, select_channels
from bearing.io.errors import translate_read_errors
from bearing.utils.cli import EXIT_BAD_INPUT, run_command
from bearing.utils.console import print_message, print_table, print_warning
from bearing.utils.errors import InputError

TABLE_COLUMNS = {
    "index": ("index", ""),
    "name": ("name", ""),
    "holds": ("holds", ""),
    "unit": ("unit", ""),
    "samples": ("samples", ","),
    "seconds": ("seconds", ".4g"),
    "sample_rate": ("rate (Hz)", "g"),
    "rate_source": ("rate from", ""),
}
"""The heading and the format specification of each key of a column's description."""


def describe_file(path: Path, options: InspectOptions) -> dict[str, Any]:
    """Describe how a file is read.

    Parameters
    ----------
    path : Path
        The file.
    options : InspectOptions
        The reading options. Without ``channel``, every waveform column is opened.

    Returns
    -------
    dict
        JSON-compatible, with the keys ``file``, ``format``, ``columns``, ``notes`` and ``errors``. The last lists
        the reasons why a channel, or the whole file, cannot be read.
    """
    columns: list[dict[str, Any]] = []
    description: dict[str, Any] = {"file": str(path), "format": None, "columns": columns, "notes": []}
    try:
        file_format, candidates, notes = list_columns(path, **options.get_read_arguments())
        description["format"] = file_format.name
        columns += map(_describe_column, candidates)
        with translate_read_errors(path):
            selection = select_channels(candidates, options.channel or "all", path.stem)
    except InputError as error:
        return description | {"errors": [str(error)]}
    errors = []
    for candidate, column in zip(candidates, columns, strict=True):
        if candidate.index in selection if options.channel else candidate.is_waveform:
            try:
                with translate_read_errors(path, file_format.name):
                    column |= _describe_stream(candidate.open_stream())
            except InputError as error:
                errors.append(str(error))
            notes += column.get("notes", candidate.notes)
    return description | {"notes": list(dict.fromkeys(notes)), "errors": list(dict.fromkeys(errors))}


def _describe_column(candidate: Candidate) -> dict[str, Any]:
    return {
        "index": candidate.index,
        "name": candidate.name,
        "holds": "another quantity" if candidate.is_waveform and candidate.is_other_quantity else candidate.role,
        "unit": candidate.unit,
        "samples": candidate.length if candidate.is_waveform else None,
    }


def _describe_stream(stream: RecordingStream) -> dict[str, Any]:
    return {
        "samples": stream.length,
        "seconds": stream.length / stream.sample_rate,
        "sample_rate": stream.sample_rate,
        "rate_source": stream.rate_source,
        "first_values": next(stream.iterate_blocks())[:3].tolist(),
        "time": stream.time.isoformat() if stream.time else None,
        "notes": list(stream.notes),
    }


def _print_description(description: dict[str, Any]) -> None:
    if columns := description["columns"]:
        time = next((f", recorded {column['time']}" for column in columns if column.get("time")), "")
        print_message(f"{description['file']}: {description['format']}{time}", style="bold")
        print_table([*(heading for heading, _ in TABLE_COLUMNS.values()), "first values"], map(_format_row, columns))
    for note in description["notes"]:
        print_message(f"Note: {note}")
    for error in description["errors"]:
        print_warning(f"Error: {error}", style="red")


def _format_row(column: dict[str, Any]) -> list[str]:
    cells = ["" if column.get(key) is None else format(column[key], spec) for key, (_, spec) in TABLE_COLUMNS.items()]
    return [*cells, ", ".join(f"{value:.4g}" for value in column.get("first_values", ()))]


def _inspect_files(arguments: list[str]) -> int:
    paths, overrides = split_arguments(arguments)
    options = pop_options(InspectOptions, overrides, strict=True)
    if not paths:
        raise InputError("Name the files to inspect. See --help.")
    descriptions = []
    for path in expand_paths(paths):
        descriptions.append(describe_file(path, options))
        if options.format == "table":
            _print_description(descriptions[-1])
    if options.format == "json":
        print(json.dumps(descriptions, indent=2))
    are_readable = all(any("sample_rate" in column for column in file["columns"]) for file in descriptions)
    return 0 if are_readable else EXIT_BAD_INPUT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``bearing inspect``, and return its exit status."""
    return run_command(_inspect_files, f"{__doc__}\n{format_help(InspectOptions)}", arguments)


if __name__ == "__main__":
    sys.exit(main())
