"""Published protocols. Each defines a list of cases, and a report that compares them with the published values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bearing.config.commands import ReproduceOptions
from bearing.config.models import MODELS
from bearing.config.overrides import format_arguments, parse_overrides
from bearing.experiments.papers import colour_recurrence as colour
from bearing.experiments.papers import spectrum_images as spectrum
from bearing.experiments.papers import unseen_bearings as unseen
from bearing.experiments.plan import Settings, TrialPlan, TrialRecord, require_no_failures
from bearing.experiments.runner import TrialRunner
from bearing.reporting.study_page import StudyReport, write_study_report
from bearing.utils.errors import InputError


@dataclass(frozen=True)
class Protocol:
    """An experiment protocol. Each case is repeated `draw_count` times, with the draw's index in `draw_key`."""

    list_cases: Callable[[], list[Settings]]
    create_report: Callable[[Sequence[TrialRecord], TrialPlan], StudyReport]
    draw_count: int = 1
    draw_key: str = "seed"


PROTOCOLS = {
    "colour_recurrence": Protocol(colour.list_table_cases, colour.create_table_report),
    "colour_tuned": Protocol(colour.list_tuned_cases, colour.create_table_report),
    "colour_variants": Protocol(colour.list_variant_cases, colour.create_variant_report),
    "spectrum_images": Protocol(spectrum.list_table_cases, spectrum.create_table_report, draw_count=20),
    "spectrum_scans": Protocol(spectrum.list_scan_cases, spectrum.create_scan_report, draw_count=5),
    "unseen_bearings": Protocol(unseen.list_cases, unseen.create_report, draw_count=100, draw_key="data.draw"),
}


class _ProtocolPlan(TrialPlan):
    """The user's arguments override each case, and ``MODEL.KEY`` is ``model.KEY`` in the cases of that model only."""

    def get_arguments(self, settings: Settings) -> list[str]:
        model_prefix = f"{settings.get('model')}."
        all_model_prefixes = tuple(f"{name}." for name in MODELS)
        overrides = [
            f"model.{argument.removeprefix(model_prefix)}" if argument.startswith(model_prefix) else argument
            for argument in self.shared_arguments
            if argument.startswith(model_prefix) or not argument.startswith(all_model_prefixes)
        ]
        return [*format_arguments(settings), *overrides]


def run_protocol(name: str, arguments: list[str], options: ReproduceOptions, *, command: str = "") -> Path:
    """Run or resume a protocol, and write its report.

    Parameters
    ----------
    name : str
        A key of `PROTOCOLS`.
    arguments : list of str
        ``key=value`` overrides for every case.
    options : ReproduceOptions
    command : str
        The command line that the report shows.

    Returns
    -------
    Path
        The study's directory.
    """
    protocol, overrides = PROTOCOLS[name], parse_overrides(arguments)
    draw_count = options.draws or protocol.draw_count
    if protocol.draw_key in overrides and draw_count > 1:
        raise InputError(f"{protocol.draw_key} would make all {draw_count} draws identical. Remove it, or add draws=1.")
    if "test.enabled" in overrides:
        raise InputError("test.enabled cannot be set: each protocol defines which windows it scores.")
    filters = (options.only or "").split()
    cases = [
        case | {protocol.draw_key: draw_index}
        for case in protocol.list_cases()
        if all(any(substring in argument for argument in format_arguments(case)) for substring in filters)
        for draw_index in range(draw_count)
    ]
    if not cases:
        raise InputError(f"No case of {name} has all of {filters} among its settings.")
    plan = _ProtocolPlan(name, arguments, cases)
    runner = TrialRunner(plan, options)
    records = runner.run_trials()
    report = protocol.create_report([record for record in records if record.state == "complete"], plan)
    write_study_report(runner.study.directory, report, {"Repeat it": command})
    require_no_failures(records)
    return runner.study.directory
