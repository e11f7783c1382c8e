"""Train a model, test it, and write a run directory.

  bearing train                                    a demonstration on simulated data
  bearing train experiment=cwru_drive_end_4        real recordings, downloaded once
  bearing train data=files data.root=recordings/   your own, with a directory per class
  bearing train resume=RUN_DIRECTORY               resume after an interruption

Settings are key=value, and may use ${other.key} and ${oc.env:NAME}. --cfg prints the resolved config.
The values below follow the other arguments: try `bearing train experiment=cwru_drive_end_10 --help`.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from bearing.config.compose import to_yaml
from bearing.config.overrides import parse_overrides
from bearing.config.reference import format_training_help
from bearing.data.recipe_selection import compose_for_recordings
from bearing.training.run_directory import is_wandb_sweep_trial, read_unfinished_run
from bearing.utils.cli import format_command, run_command
from bearing.utils.filesystem import require_empty_directory


def _run_train_command(arguments: list[str]) -> None:
    print_only = bool({"--cfg", "--cfg=job"} & {*arguments})
    if print_only:  # Hydra spells it `--cfg job --resolve`.
        arguments = [argument for argument in arguments if argument not in ("--cfg", "--cfg=job", "job", "--resolve")]
    overrides = parse_overrides(arguments)
    directory = None
    if "resume" in overrides:
        config, command, directory = read_unfinished_run(Path(overrides.pop("resume")).expanduser(), overrides)
    else:
        config, command = compose_for_recordings(arguments), format_command("train", arguments)
    if print_only:
        print(to_yaml(config), end="")
        return
    # A run's other processes and a sweep's trials share the directory, so it need not be empty for them.
    if config.output_dir and not (directory or config.trainer.distributed or is_wandb_sweep_trial()):
        require_empty_directory(Path(config.output_dir))

    # Torch takes seconds to import, so the settings are checked first.
    from bearing.training.run import run_training

    run_training(config, command=command, resume=directory)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return run_command(_run_train_command, lambda others: f"{__doc__}\n{format_training_help(others)}", arguments)


if __name__ == "__main__":
    sys.exit(main())
