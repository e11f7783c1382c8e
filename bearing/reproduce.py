"""Run a published protocol, and write its table and figure beside the published values.

  bearing reproduce colour_recurrence    four tasks and both networks, with a leaky split and a time split
  bearing reproduce colour_tuned         its ten classes, with the unspecified settings selected on validation data
  bearing reproduce colour_variants      each setting's contribution to that gain
  bearing reproduce spectrum_images      2DPCA and its baselines, across loads
  bearing reproduce spectrum_scans       the scans over d and the retained variance
  bearing reproduce unseen_bearings      whole bearings held out, by AUROC

Other keys go to every run, as for bearing train; alexnet.KEY or squeezenet.KEY is model.KEY for that model
alone. The same command resumes, or adds a worker.
"""

import sys
from collections.abc import Sequence

from bearing.config.commands import ReproduceOptions
from bearing.config.fields import make_unknown_name_error
from bearing.config.help import format_help
from bearing.config.overrides import format_arguments, pop_options, split_arguments
from bearing.utils.cli import format_command, run_command

PROTOCOL_NAMES = (
    "colour_recurrence",
    "colour_tuned",
    "colour_variants",
    "spectrum_images",
    "spectrum_scans",
    "unseen_bearings",
)


def _run_reproduction(arguments: list[str]) -> None:
    positionals, overrides = split_arguments(arguments)
    if (name := " ".join(positionals)) not in PROTOCOL_NAMES:
        raise make_unknown_name_error("protocol", name, PROTOCOL_NAMES)
    options = pop_options(ReproduceOptions, overrides)

    from bearing.experiments.papers import run_protocol

    run_protocol(name, format_arguments(overrides), options, command=format_command("reproduce", arguments))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``bearing reproduce``, and return its exit status."""
    return run_command(_run_reproduction, f"{__doc__}\n{format_help(ReproduceOptions)}", arguments)


if __name__ == "__main__":
    sys.exit(main())
