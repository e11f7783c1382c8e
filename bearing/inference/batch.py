"""Diagnose many files in parallel. An error in one file does not stop the others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bearing.config.commands import DiagnoseOptions, OrderOptions
from bearing.datasets.entries import format_value
from bearing.datasets.files import expand_paths
from bearing.inference.predictor import Predictor
from bearing.inference.result import Diagnosis, NoVerdictError
from bearing.utils.console import create_progress_bar
from bearing.utils.errors import InputError
from bearing.utils.parallel import map_parallel

MAX_EVIDENCE_COUNT = 1000
"""A report plots the evidence of this many files, so a longer list keeps that of later files only if they need work."""

Job = tuple[str, dict[str, Any]]
"""A file, and its arguments for `Predictor.diagnose`."""


def list_jobs(paths: Sequence[str], options: DiagnoseOptions, orders: OrderOptions) -> list[Job]:
    """List the files of `paths` and of the manifest. A manifest's cells override `options` and `orders`.

    Raises
    ------
    InputError
        If every file overrides a read option such as `channel`, so that the option would have no effect.
    """

    def create_job(file: str, columns: Mapping[str, Any]) -> Job:
        zone_settings = {name: columns.get(name, getattr(options, name)) for name in ("iso_group", "support")}
        return file, options.get_diagnose_arguments(orders, columns) | zone_settings

    jobs = [create_job(str(path), {}) for path in expand_paths(paths)]
    if not options.manifest:
        return jobs
    from bearing.datasets.manifest import read_manifest

    rows = read_manifest(Path(options.manifest).expanduser(), allow_missing=True, encoding=options.encoding)
    for name, value in {} if jobs else options.get_read_arguments().items():
        row_values = {format_value(row.columns.get(name)) for row in rows}
        if name != "encoding" and "" not in row_values and row_values != {format_value(value)}:
            raise InputError(
                f"{name}={format_value(value)} would have no effect: every row of {options.manifest} has its own "
                f"{name}. Omit the setting, or edit or remove that column."
            )
    return jobs + [create_job(row.columns["file"], row.columns) for row in rows]


def diagnose_files(model: Predictor, jobs: Sequence[Job], *, evidence: bool = False) -> list[Diagnosis]:
    """Diagnose each job, in order. A file that is refused gets a `Diagnosis` with an `error`."""
    with create_progress_bar() as bar:
        task = bar.add_task("Diagnosing", total=len(jobs))
        progress = (lambda fraction: bar.update(task, completed=fraction)) if len(jobs) == 1 else None

        def run_job(index: int) -> Diagnosis:
            file, settings = jobs[index]
            try:
                diagnosis = model.diagnose(file, evidence=evidence, progress=progress, **settings)
            except NoVerdictError as error:
                return error.diagnosis
            except InputError as error:
                return Diagnosis(file, error=str(error), channel=str(settings.get("channel", "")))
            is_plotted = index < MAX_EVIDENCE_COUNT or diagnosis.state != "ok"
            return diagnosis if is_plotted else replace(diagnosis, evidence=None)

        # The first file loads the kernels before the workers are forked.
        diagnoses = [run_job(0)] if jobs else []
        for diagnosis in map_parallel(run_job, [(index,) for index in range(1, len(jobs))], may_fork=model.may_fork):
            diagnoses.append(diagnosis)
            bar.update(task, completed=len(diagnoses))
    return diagnoses
