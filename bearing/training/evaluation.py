"""Score a checkpoint: on its own test split, or on the content that it was not trained on in other data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bearing.config.commands import EvaluateOptions
from bearing.config.compose import compose_data
from bearing.config.fields import build_section, get_fields
from bearing.config.models import ModelConfig
from bearing.config.schema import (
    Config,
    DataConfig,
    EvaluationConfig,
    LoaderConfig,
    SplitConfig,
    TrainerConfig,
    WindowConfig,
)
from bearing.config.transforms import ImageConfig
from bearing.data.datamodule import BearingDataModule
from bearing.data.preparation import PreparedData, RecordingSet, prepare_data, prepare_test_data
from bearing.inference.metadata import WINDOW_KEYS
from bearing.reporting import run_console as summary
from bearing.reporting.model_figures import render_prediction_figures
from bearing.reporting.run_page import render_run_figures, write_run_report
from bearing.serialization.checkpoint import Checkpoint
from bearing.tasks.base import BearingModule
from bearing.training.factory import create_datamodule, read_recordings
from bearing.training.metrics import (
    Predictions,
    compute_test_metrics,
    describe_run,
    diagnose_test_spans,
    predict_test_split,
)
from bearing.training.trainer import create_trainer
from bearing.utils.errors import InputError
from bearing.utils.filesystem import create_output_directory, write_json


def evaluate_checkpoint(options: EvaluateOptions, data: Mapping[str, str] | None = None, *, command: str = "") -> Path:
    """Write the metrics, predictions and page to a new directory, and return it. `data` holds `data.*` overrides."""
    checkpoint = Checkpoint.load(Path(str(options.checkpoint)).expanduser())
    metrics, predictions, scored_data = score_checkpoint(checkpoint, options, data or {})
    directory = create_output_directory(options.output_dir, "evaluation")
    predictions.write_csv(directory)
    images, predictor = scored_data.dataset("test"), checkpoint.create_predictor(options.allow)
    figures = render_run_figures(metrics, images) | render_prediction_figures(predictor, images, predictions.scores)
    write_run_report(directory, metrics, figures, scored_data.task, command)
    write_json(directory / "metrics.json", metrics)
    summary.print_results(metrics, directory)
    return directory


def score_checkpoint(
    checkpoint: Checkpoint, options: EvaluateOptions, overrides: Mapping[str, str]
) -> tuple[dict[str, Any], Predictions, BearingDataModule]:
    """Score `checkpoint` on the data that `overrides` select, and return the metrics, predictions and DataModule."""
    if checkpoint.module:
        module = checkpoint.load_module(options.allow)
    else:  # A subclass that keeps the forward pass is not needed, and nor are its other layers.
        module = BearingModule.from_checkpoint(
            replace(checkpoint, hyperparameters={}), allow=options.allow, strict=False
        )
    config = _compose_evaluation_config(checkpoint, options, overrides)
    data = create_datamodule(config, _prepare_test_split(checkpoint, module, config, read_recordings(config)))
    predictions = predict_test_split(create_trainer(config.trainer), module, data)
    test_metrics = {
        "test": compute_test_metrics(predictions, data.test_noise_db),
        "verdicts": diagnose_test_spans(module.create_predictor(), data),
    }
    return describe_run(config, data.task) | test_metrics, predictions, data


def _compose_evaluation_config(
    checkpoint: Checkpoint, options: EvaluateOptions, overrides: Mapping[str, str]
) -> Config:
    """Of the run's settings, only those that find its data and its test windows are read."""
    settings, metadata = checkpoint.provenance.settings, checkpoint.metadata
    if not settings and not overrides.keys() & {"data", "data.manifest"}:
        raise InputError("This checkpoint's data was built in Python. Name the data: data=files data.root=DIRECTORY.")

    def restore_section(schema: Any, name: str, **changes: Any) -> Any:
        saved = {key: value for key, value in settings.get(name, {}).items() if key in get_fields(schema)}
        return build_section(schema, saved | changes, f"{name}.")

    return Config(
        seed=settings.get("seed", 0),
        cache_dir=options.cache_dir,
        data=compose_data(restore_section(DataConfig, "data"), overrides),
        window=restore_section(WindowConfig, "window", **{key: getattr(metadata.window, key) for key in WINDOW_KEYS}),
        split=restore_section(SplitConfig, "split"),
        image=ImageConfig(metadata.image["name"]),
        model=ModelConfig(str(checkpoint.network)),
        loader=restore_section(LoaderConfig, "loader", workers=0, on_device="auto"),
        trainer=TrainerConfig(accelerator=options.accelerator, precision="32-true"),
        test=restore_section(
            EvaluationConfig, "test", **{} if options.noise_db is None else {"noise_db": options.noise_db}
        ),
    )


def _prepare_test_split(
    checkpoint: Checkpoint, module: BearingModule, config: Config, recordings: RecordingSet
) -> PreparedData:
    """Return the run's own split if these are the recordings that it had, and otherwise all of them."""
    try:
        task = prepare_data(
            recordings,
            module.transform,
            config.window,
            config.split,
            faults=config.data.faults,
            seed=config.seed,
            fit_transform=False,
        )
        if task.digest == checkpoint.provenance.data_digest:
            return task
    except InputError:
        pass  # If the run's split cannot be made from this data, it is other data.
    return prepare_test_data(recordings, module.transform, config.window, module.objective)
