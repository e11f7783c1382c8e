"""Score a checkpoint, and write metrics.json and report.html to a new directory.

  bearing evaluate checkpoint=RUN/best.ckpt                             its own test split
  bearing evaluate checkpoint=RUN/best.ckpt data=files data.root=DIR    other data

On other data, classes are matched by name, and the checkpoint's training content is excluded.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from bearing.config.commands import EvaluateOptions
from bearing.config.help import format_help
from bearing.config.overrides import parse_overrides, pop_options
from bearing.config.schema import DataConfig
from bearing.utils.cli import format_command, run_command
from bearing.utils.errors import InputError
from bearing.utils.filesystem import require_empty_directory


def _run_evaluation(arguments: list[str]) -> None:
    overrides = parse_overrides(arguments)
    data = {key: overrides.pop(key) for key in list(overrides) if key.partition(".")[0] == "data"}
    options = pop_options(EvaluateOptions, overrides, strict=True)
    if options.checkpoint is None:
        raise InputError("Name the model to score: checkpoint=RUN/best.ckpt")
    if options.output_dir:
        require_empty_directory(Path(options.output_dir).expanduser())

    from bearing.training.evaluation import evaluate_checkpoint

    evaluate_checkpoint(options, data, command=format_command("evaluate", arguments))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return run_command(
        _run_evaluation, f"{__doc__}\n{format_help(EvaluateOptions)}\n\n{format_help(DataConfig, 'data.')}", arguments
    )


if __name__ == "__main__":
    sys.exit(main())
