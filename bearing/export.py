"""Write a checkpoint as one ONNX file, which diagnose, monitor and bearing.load run without torch.

  bearing export checkpoint=RUN/best.ckpt                     writes RUN/best.onnx
  bearing export checkpoint=RUN/best.ckpt output=pump.onnx

The file is written only if ONNX Runtime reproduces the checkpoint's scores with it.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from bearing.config.commands import ExportOptions
from bearing.config.help import format_help
from bearing.config.overrides import parse_overrides, pop_options
from bearing.utils.cli import run_command
from bearing.utils.console import print_message
from bearing.utils.errors import InputError
from bearing.utils.filesystem import resolve_checkpoint_path
from bearing.utils.ownership import require_replaceable


def _run_export(arguments: list[str]) -> None:
    options = pop_options(ExportOptions, parse_overrides(arguments), strict=True)
    if options.checkpoint is None:
        raise InputError("Name the model to export: checkpoint=RUN/best.ckpt")
    source = resolve_checkpoint_path(Path(options.checkpoint).expanduser())
    path = Path(options.output).expanduser() if options.output else source.with_suffix(".onnx")
    if path.suffix != ".onnx":
        raise InputError(f"output={path} must end in .onnx, which is how other commands detect the format.")

    from bearing.serialization.loading import is_exported

    require_replaceable(path, "an exported model", is_exported)

    from bearing.serialization.checkpoint import Checkpoint
    from bearing.serialization.onnx_export import export_onnx

    export_onnx(Checkpoint.load(source), path, options.allow)
    print_message(
        f"Wrote {path} ({path.stat().st_size / 1e3:,.0f} kB). It gave the checkpoint's scores in ONNX Runtime."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``bearing export``, and return its exit status."""
    return run_command(_run_export, f"{__doc__}\n{format_help(ExportOptions)}", arguments)


if __name__ == "__main__":
    sys.exit(main())
