"""Run a plan's trials in this process, concurrently with any other workers on the same study."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import Timeout
from lightning import Trainer

from bearing.config.commands import StudyOptions
from bearing.config.overrides import format_arguments
from bearing.config.schema import ComponentConfig, Config
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.data.preparation import RecordingSet
from bearing.experiments.identity import compute_identity
from bearing.experiments.plan import BASELINE, FOREST_BASELINES, History, TrialPlan, TrialRecord
from bearing.experiments.study import Study
from bearing.experiments.tracking import TrialTracker
from bearing.serialization.checkpoint import Checkpoint
from bearing.serialization.fine_tuning import read_weights
from bearing.training.callbacks import ConditionalStopping, EpochCheckpoint
from bearing.training.factory import create_datamodule, create_module, prepare_from_config, read_recordings
from bearing.training.metrics import Predictions, compute_results
from bearing.training.trainer import create_fit_trainer, create_plugin_loggers, fit_module, is_logging_enabled
from bearing.utils.console import print_message
from bearing.utils.errors import InputError


class RecordingCache:
    """Holds the most recently read recordings, so that consecutive trials on the same data share them."""

    def __init__(self) -> None:
        self._entry: tuple[object, RecordingSet] | None = None

    def get_recordings(self, config: Config) -> RecordingSet:
        """Return the recordings of `config`."""
        window = config.window
        key = config.data, window.resample, window.sample_rate, window.first_samples
        if self._entry is None or self._entry[0] != key:
            self._entry = key, read_recordings(config)
        return self._entry[1]


class _TrialResult(NamedTuple):
    record: TrialRecord
    predictions: Predictions | None = None
    trainer: Trainer | None = None


class TrialRunner:
    """Open the study of a plan, and run its trials.

    Parameters
    ----------
    plan : TrialPlan
    options : StudyOptions
    recordings : RecordingCache, optional
        A cache that may already hold the plan's recordings.
    """

    def __init__(self, plan: TrialPlan, options: StudyOptions, recordings: RecordingCache | None = None) -> None:
        self.plan, self.options, self.recordings = plan, options, recordings or RecordingCache()
        identity = compute_identity(plan, plan.compose_first_config(), self.recordings.get_recordings)
        self.study = Study(plan.name, identity, options.output_dir)
        self._tracker = TrialTracker(self.study.directory)
        # The cause of an earlier failure, such as a download, may be transient.
        self._pending_retries = {record.number for record in self.study.read_records() if record.state == "failed"}

    def run_trials(self) -> list[TrialRecord]:
        """Run the unfinished trials, wait for those of other workers, and return all records."""
        print_message(f"Study directory: {self.study.directory}")
        try:
            for blocking in (False, True):
                for trial_number in range(self.plan.trial_count):
                    if not self._is_finished(trial_number):
                        lock = self.study.create_lock(self.plan.get_block_start(trial_number))
                        with suppress(Timeout), lock.acquire(blocking=blocking):
                            if not self._is_finished(trial_number):  # Another worker may have held the lock.
                                self._run_and_record(trial_number)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Finished trials are saved. The same command resumes the study.") from None
        finally:
            self._tracker.finish_run(None)
            self.study.write_table()
        records = self.study.read_records()
        if not any(record.state == "complete" for record in records):
            raise InputError(f"No trial succeeded. The first error: {records[0].error}")
        return records

    def ensure_checkpoint(self, record: TrialRecord) -> Path:
        """Return the checkpoint path of a finished trial, and repeat the trial if the file is missing."""
        path = self.study.get_trial_path(record.number, ".ckpt")
        if not path.exists():
            print_message(f"The checkpoint of trial {record.number} is missing, so the trial is repeated.")
            result = self._run_trial(record, [], is_repeat=True)
            self._save_checkpoint(record, result.trainer)
        return path

    @cached_property
    def _excluded_fingerprints(self) -> list[TrainingFingerprints]:
        weights = map(read_weights, self.plan.get_excluded_checkpoints())
        return [checkpoint.provenance.all_fingerprints for checkpoint in weights if isinstance(checkpoint, Checkpoint)]

    def _is_finished(self, trial_number: int) -> bool:
        return trial_number not in self._pending_retries and self.study.has_record(trial_number)

    def _read_relevant_records(self) -> list[TrialRecord]:
        return self.study.read_records() if self.plan.is_adaptive else []

    def _run_and_record(self, trial_number: int) -> None:
        self._pending_retries.discard(trial_number)
        previous_records = self._read_relevant_records()
        settings = self.plan.propose_settings(trial_number, previous_records)
        start_time = time.perf_counter()
        try:
            result = self._run_trial(TrialRecord(trial_number, settings, "complete", 0), previous_records)
        except OSError:
            raise  # An error such as a full disk would fail every remaining trial.
        except Exception as error:
            message = str(error) if isinstance(error, InputError) else repr(error)
            result = _TrialResult(TrialRecord(trial_number, settings, "failed", 0, error=message))
        record = replace(result.record, seconds=time.perf_counter() - start_time)
        with self.study.create_lock("study"):
            self._save_result(result._replace(record=record))
        self._tracker.finish_run(record)
        arguments = " ".join(format_arguments(settings))
        print_message(f"trial {trial_number} (of {self.plan.trial_count})  {arguments}  {_format_outcome(record)}")

    def _run_trial(
        self, record: TrialRecord, previous_records: Sequence[TrialRecord], *, is_repeat: bool = False
    ) -> _TrialResult:
        if self.plan.should_skip(record.settings, previous_records):
            return _TrialResult(replace(record, state="pruned"))
        config = self.plan.compose_config(record.settings)
        if is_repeat or not is_logging_enabled(config):
            config = replace(config, logger=ComponentConfig())
        elif self.plan.should_log_to_wandb(config):
            self._tracker.start_run(config, record)
        if (baseline := record.settings.get(BASELINE)) in FOREST_BASELINES:
            from bearing.experiments.baselines import run_forest_baseline

            recordings = self.recordings.get_recordings(config)
            metrics, predictions = run_forest_baseline(str(baseline), config, recordings, self._excluded_fingerprints)
            result = _TrialResult(replace(record, metrics=metrics), predictions)
        else:
            result = self._train_model(config, record, previous_records)
        return result if self.plan.should_save_predictions(config) else result._replace(predictions=None)

    def _train_model(
        self, config: Config, record: TrialRecord, previous_records: Sequence[TrialRecord]
    ) -> _TrialResult:
        datamodule = create_datamodule(config, prepare_from_config(config, self.recordings.get_recordings(config)))
        module = create_module(config).prepare(datamodule)
        for fingerprints in self._excluded_fingerprints:
            datamodule.exclude_from_test(fingerprints)

        def should_prune(history: History) -> bool:
            is_last_epoch = history[-1]["epoch"] >= config.trainer.max_epochs
            return not is_last_epoch and self.plan.should_prune(record.settings, history, previous_records)

        pruning = ConditionalStopping(should_prune)
        # A model that is fitted in one epoch has no earlier epoch to restore.
        trainer = create_fit_trainer(config, [pruning], checkpoint_names=[] if module.single_pass else ["best"])
        # The output of the user's loggers and checkpoint callbacks is retained, unlike the trial's best.ckpt.
        output_directory = self.study.get_trial_path(record.number, "")
        trainer.loggers = [*create_plugin_loggers(config, output_directory), *filter(None, [self._tracker.logger])]
        for callback in trainer.checkpoint_callbacks:
            if not isinstance(callback, EpochCheckpoint) and getattr(callback, "dirpath", "") is None:
                callback.dirpath = str(output_directory / "checkpoints")  # type: ignore[attr-defined]
        with TemporaryDirectory() as directory:
            fit_module(trainer, module, datamodule, Path(directory))
            metrics, predictions = compute_results(config, trainer, module, datamodule)
        state = "pruned" if pruning.stopped and not module.single_pass else "complete"
        return _TrialResult(replace(record, state=state, metrics=metrics), predictions, trainer)

    def _save_result(self, result: _TrialResult) -> None:
        """Save the checkpoint before its record, and delete superseded checkpoints after it, in case of a kill."""
        record, study = result.record, self.study
        if result.predictions:
            study.manifest.write_text(study.get_trial_path(record.number, ".csv"), result.predictions.to_csv())
        previous_records = self._read_relevant_records()
        contenders = self.plan.select_contenders([*previous_records, record])
        if record.number in contenders or self.options.keep_checkpoints:
            self._save_checkpoint(record, result.trainer)
        study.write_record(record)
        if not self.options.keep_checkpoints:
            for trial_number in self.plan.select_contenders(previous_records) - contenders:
                study.manifest.delete_file(study.get_trial_path(trial_number, ".ckpt"))
        if self.plan.is_adaptive:
            study.write_table()

    def _save_checkpoint(self, record: TrialRecord, trainer: Trainer | None) -> None:
        if trainer:
            with self.study.manifest.stage_file(self.study.get_trial_path(record.number, ".ckpt")) as staged_path:
                trainer.save_checkpoint(staged_path, weights_only=True)


def _format_outcome(record: TrialRecord) -> str:
    if record.state == "failed":
        return f"failed: {record.error}"
    if test := record.metrics.get("test"):
        return f"test accuracy {test['accuracy']:.2%} ({test['errors']} wrong of {test['windows']})"
    validation = record.metrics.get("validation", {})
    if "val_loss" in validation:
        loss, accuracy = validation["val_loss"], validation["val_accuracy"]
        return f"{record.state}: validation loss {loss:.4f}, accuracy {accuracy:.1%}"
    return f"validation accuracy {validation['val_accuracy']:.1%}" if "val_accuracy" in validation else record.state
