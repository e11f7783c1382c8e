"""Run a W&B sweep file on this machine, with no account.

  bearing sweep conf/sweep/learning_rate_dropout.yaml [count=N] [seeds=N] [key=value ...]

Other keys go to every trial, as for bearing train. The same command resumes a sweep, or adds a worker to it.
"""

import sys
from collections.abc import Sequence

from bearing.config.commands import SweepOptions
from bearing.config.help import format_help
from bearing.config.overrides import format_arguments, pop_options, split_arguments
from bearing.config.presets import CONFIG_DIRECTORY, list_presets
from bearing.sweeps.search import SweepPlan
from bearing.sweeps.sweep_file import read_sweep_file
from bearing.utils.cli import format_command, run_command
from bearing.utils.errors import InputError


def _run_sweep_file(arguments: list[str]) -> None:
    files, overrides = split_arguments(arguments)
    if len(files) != 1:
        raise InputError(f"Name one sweep file. These are built in: {', '.join(list_presets('sweep'))}.")
    options = pop_options(SweepOptions, overrides)
    plan = SweepPlan(read_sweep_file(files[0]), format_arguments(overrides), options.count, options.seeds)
    plan.compose_first_config()

    from bearing.sweeps.run import run_sweep

    run_sweep(plan, options, command=format_command("sweep", arguments))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``bearing sweep``, and return its exit status."""
    heading = f"Sweep files in {CONFIG_DIRECTORY / 'sweep'}, which can be given by name:"
    presets = "\n  ".join([heading, *list_presets("sweep")])
    return run_command(_run_sweep_file, f"{__doc__}\n{format_help(SweepOptions)}\n\n{presets}", arguments)


if __name__ == "__main__":
    sys.exit(main())
