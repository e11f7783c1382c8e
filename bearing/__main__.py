"""The `bearing` command, which dispatches to the subcommands."""

import sys
from collections.abc import Sequence
from importlib import import_module

from bearing.utils.cli import EXIT_BAD_INPUT

COMMANDS = {
    "diagnose": "identify which part of a bearing is damaged, from one recording",
    "monitor": "compare a machine's recordings with its baseline",
    "inspect": "show how a file is read",
    "train": "train a model, test it, and write a run directory",
    "evaluate": "score a checkpoint",
    "export": "write a checkpoint as an ONNX file, which runs without torch",
    "sweep": "search for the best settings",
    "crossvalidate": "repeat a run over folds and seeds, or compare recipes",
    "reproduce": "run a published protocol",
    "cache": "show the cache's size, or clear it",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Dispatch to the subcommand named by the first argument, and return its exit status."""
    name, *subcommand_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in COMMANDS:
        return import_module(f"bearing.{name}").main(subcommand_arguments)
    if name == "--version":
        from importlib.metadata import version

        print(version("bearing-diagnosis"))
        return 0
    if name in ("--help", "-h"):
        command_list = "\n".join(f"  {command:<14} {purpose}" for command, purpose in COMMANDS.items())
        print(
            f"Usage: bearing COMMAND [key=value ...]\n\n{command_list}\n\n`bearing COMMAND --help` lists its settings."
        )
        return 0

    from bearing.config.fields import make_unknown_name_error
    from bearing.utils.console import print_warning

    print_warning(f"Error: {make_unknown_name_error('command', name, COMMANDS)}", style="red")
    return EXIT_BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
