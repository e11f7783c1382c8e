"""Label recordings: files, directories or patterns.

  bearing diagnose pump.wav rpm=1480 bearing=6205        any bearing, with no training
  bearing diagnose new/*.wav checkpoint=RUN/best.ckpt    with a model of your own

A file that cannot be used is listed with its reason, the others continue, and the exit status is 2.
With fail_on=, the exit status is 3, 4 or 5 if the worst state is watch, alert or danger.
"""

import sys
from collections.abc import Sequence

from bearing.config.commands import DiagnoseOptions, OrderOptions
from bearing.config.help import format_help
from bearing.config.overrides import pop_options, split_arguments
from bearing.utils.cli import EXIT_BAD_INPUT, EXIT_STATUS_BY_WARNING, raise_gc_threshold, run_command
from bearing.utils.errors import InputError
from bearing.utils.ownership import resolve_report_path


def _run_diagnose(arguments: list[str]) -> int:
    raise_gc_threshold()
    paths, overrides = split_arguments(arguments)
    orders = pop_options(OrderOptions, overrides, prefix="orders.")
    options = pop_options(DiagnoseOptions, overrides, strict=True)
    if not (paths or options.manifest):
        raise InputError("Name the recordings: files, directories, patterns, or manifest=TABLE. See --help.")
    if not (options.checkpoint or options.rpm or options.tachometer or options.manifest):
        raise InputError("Give the shaft speed and the bearing (rpm=1480 bearing=6205), or checkpoint=FILE.")
    report_path = resolve_report_path(options.report, "diagnosis")

    from bearing.inference.batch import diagnose_files, list_jobs
    from bearing.inference.result import HEALTHY_LABELS
    from bearing.inference.severity import has_healthy_class
    from bearing.reporting.diagnosis_console import print_diagnoses
    from bearing.serialization.loading import load

    model = load(options.checkpoint, device=options.device, allow=options.allow)
    if options.fail_on and not has_healthy_class(model.classes):
        raise InputError(f"fail_on needs a model with a class named {' or '.join(HEALTHY_LABELS)}.")
    diagnoses = diagnose_files(model, list_jobs(paths, options, orders), evidence=report_path is not None)
    print_diagnoses(diagnoses, model.classes, model.caveats, options.format)
    if report_path:
        from bearing.reporting.diagnosis_page import write_diagnosis_report

        write_diagnosis_report(report_path, diagnoses, model)
    status = max((EXIT_STATUS_BY_WARNING.get(str(diagnosis.state), 0) for diagnosis in diagnoses), default=0)
    if options.fail_on and status >= EXIT_STATUS_BY_WARNING[options.fail_on]:
        return status
    return EXIT_BAD_INPUT if any(diagnosis.error for diagnosis in diagnoses) else 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    usage = f"{__doc__}\n{format_help(DiagnoseOptions)}\n{format_help(OrderOptions, 'orders.')}"
    return run_command(_run_diagnose, usage, arguments)


if __name__ == "__main__":
    sys.exit(main())
