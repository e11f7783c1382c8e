"""Compare a machine with its own baseline, and report whether, when, where and how fast it has changed.

  bearing monitor pump/                          needs no training, speed or bearing
  bearing monitor pump/ rpm=1480 bearing=6205    also names the part
  bearing monitor manifest=plant.csv             ranks the machines in its `machine` column
  bearing monitor plant/ format=worklist         a CSV row for each machine that needs work
  bearing monitor demo=true report=pump.html     a simulated pump that wears out, with a page

A file that cannot be used is `unusable`, and stops nothing. A second run reads only the new files.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bearing.config.commands import MonitorOptions, OrderOptions
from bearing.config.fields import build_section
from bearing.config.help import format_help
from bearing.config.overrides import pop_options, split_arguments
from bearing.utils.cli import EXIT_BAD_INPUT, EXIT_STATUS_BY_WARNING, raise_gc_threshold, run_command
from bearing.utils.errors import InputError

if TYPE_CHECKING:
    from bearing.monitoring.components import CachedPredictor
    from bearing.monitoring.history import History
    from bearing.monitoring.status import MachineStatus

EXIT_NOT_COMPARED = 6


def follow(
    *paths: str | PathLike[str], orders: Mapping[str, float] | None = None, **settings: Any
) -> list["MachineStatus"]:
    """Run `bearing monitor` from Python.

    Parameters
    ----------
    *paths : str or path-like
        Directories of recordings, or single files.
    orders : mapping, optional
        The bearing's defect frequencies in shaft orders, by `inner`, `outer`, `ball` and `cage`.
    **settings
        The settings of the command.

    Returns
    -------
    list of MachineStatus
        One for each machine, the most urgent first.

    Examples
    --------
    >>> (pump,) = follow(demo=True)
    >>> pump.state, pump.channel, pump.part
    ('danger', '0', 'outer')
    """
    joined = {key: ",".join(map(str, value)) for key, value in settings.items() if isinstance(value, list | tuple)}
    options = build_section(MonitorOptions, settings | joined)
    statuses, _ = _assess_machines(list(map(str, paths)), options, build_section(OrderOptions, orders or {}, "orders."))
    return statuses


def _assess_machines(
    paths: list[str], options: MonitorOptions, orders: OrderOptions
) -> tuple[list["MachineStatus"], list[str]]:
    """Assess every machine, and write any report. Return the statuses by urgency, and each one's origin."""
    from bearing.monitoring.archive import find_emptied_machines
    from bearing.monitoring.machines import list_machines
    from bearing.monitoring.pipeline import assess_machine, create_failed_history
    from bearing.monitoring.status import create_status
    from bearing.monitoring.timestamps import parse_interval
    from bearing.reporting.monitor_console import sort_by_urgency
    from bearing.utils.console import create_progress_bar
    from bearing.utils.filesystem import get_cache_directory
    from bearing.utils.ownership import resolve_report_path

    report_path = resolve_report_path(options.report, "monitor")
    if options.max_age:
        parse_interval(options.max_age, "max_age")
    with ExitStack() as stack:
        cache = None if options.demo else get_cache_directory(options.cache_dir)
        if options.demo or options.dataset:
            if paths or options.manifest or (options.demo and options.dataset):
                raise InputError("demo= and dataset= each bring their own recordings. Leave them out to monitor yours.")
            options = replace(options, manifest=str(_create_example_manifest(options, stack)), archive_dir="none")
        machines = list_machines(paths, options, orders)
        machines += find_emptied_machines(paths, machines, options)
        has_bearing = any(setup.has_bearing for machine in machines for setup in set(machine.setups))
        predictor = _load_predictor(options) if options.checkpoint or has_bearing else None
        with create_progress_bar() as bar:
            task = bar.add_task("", visible=False)

            def update_bar(description: str, completed_count: int, total_count: int) -> None:
                bar.update(task, description=description, completed=completed_count, total=total_count, visible=True)

            histories = []
            for machine in machines:
                try:
                    if not machine.error:
                        history = assess_machine(
                            machine, options, cache=cache, predictor=predictor, progress=update_bar
                        )
                except InputError as error:
                    machine.error = str(error)
                histories.append(create_failed_history(machine) if machine.error else history)
        if all(machine.error for machine in machines):
            raise InputError(machines[0].error)
        statuses = sort_by_urgency(list(map(create_status, histories)))
        if report_path:
            from bearing.reporting.monitor_page import write_monitor_report

            write_monitor_report(report_path, statuses)
    origins = {id(history): machine.origin for machine, history in zip(machines, histories, strict=True)}
    return statuses, [origins[id(status.history)] for status in statuses]


def _create_example_manifest(options: MonitorOptions, stack: ExitStack) -> Path:
    if options.dataset:
        from bearing.datasets.public import create_runs_manifest
        from bearing.utils.filesystem import get_cache_directory

        return create_runs_manifest(options.dataset, root=None, cache=get_cache_directory(options.cache_dir))
    from tempfile import TemporaryDirectory

    from bearing.simulation.wear import simulate_wear

    return simulate_wear(stack.enter_context(TemporaryDirectory()))


def _load_predictor(options: MonitorOptions) -> "CachedPredictor":
    from bearing.monitoring.components import CachedPredictor
    from bearing.serialization.loading import PRETRAINED_CHECKPOINT, load
    from bearing.utils.ownership import compute_file_digest

    model = load(options.checkpoint, device=options.device, allow=options.allow)
    path = Path(options.checkpoint or PRETRAINED_CHECKPOINT.parent).expanduser()
    files = sorted([*path.glob("*.ckpt"), *path.glob("*.onnx")]) if path.is_dir() else [path]
    return CachedPredictor(model, " ".join(map(compute_file_digest, files)))


def _get_exit_status(histories: Sequence["History"], fail_on: str | None) -> int:
    """Get the exit status. With `fail_on=watch`, 0 means that each machine is `ok`, or stopped with no warning."""
    worst_status = max(EXIT_STATUS_BY_WARNING.get(history.priority_state, 0) for history in histories)
    codes = {condition.code for history in histories for condition in history.conditions}
    if fail_on and worst_status >= EXIT_STATUS_BY_WARNING[fail_on]:
        return worst_status
    if "invalid_input" in codes or all(all(history.errors) for history in histories):
        return EXIT_BAD_INPUT
    if fail_on and any(history.is_unusable for history in histories):
        return EXIT_BAD_INPUT
    is_uncompared = "long_stop" in codes or any(history.state == "baseline" for history in histories)
    return EXIT_NOT_COMPARED if fail_on == "watch" and is_uncompared else 0


def _run_monitor(arguments: list[str]) -> int:
    raise_gc_threshold()
    paths, overrides = split_arguments(arguments)
    orders = pop_options(OrderOptions, overrides, prefix="orders.")
    options = pop_options(MonitorOptions, overrides, strict=True)

    from bearing.monitoring.archive import get_archive_path
    from bearing.reporting.monitor_console import print_statuses
    from bearing.reporting.worklist import RunLog, print_changes, print_worklist

    statuses, origins = _assess_machines(paths, options, orders)
    is_example = options.demo or options.dataset
    logs = [RunLog(None if is_example else get_archive_path(origin, options), options.format) for origin in origins]
    comparisons = [log.compare_status(status) for log, status in zip(logs, statuses, strict=True)]
    if options.format == "worklist":
        print_worklist(comparisons)
    else:
        print_statuses(statuses, options.format)
    print_changes(comparisons, options.format)
    sys.stdout.flush()  # A change counts as reported only once it has been written.
    for log, comparison in zip(logs, comparisons, strict=True):
        log.store_snapshot(comparison.current)
    return _get_exit_status([status.history for status in statuses], options.fail_on)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    usage = f"{__doc__}\n{format_help(MonitorOptions)}\n{format_help(OrderOptions, 'orders.')}"
    return run_command(_run_monitor, usage, arguments)


if __name__ == "__main__":
    sys.exit(main())
