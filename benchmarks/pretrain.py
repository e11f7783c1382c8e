"""Reproduce the pretrained model: `python -m benchmarks.pretrain MANIFEST...`.

It trains the network on simulated machines, fits the calibrated decision to the real recordings of the manifests (see
`benchmarks.verdicts`), and writes a checkpoint and an ONNX file. `bearing train` would cache every simulated signal,
so this script keeps only their tables.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import lightning
import numpy as np
import torch
from torch.nn import functional

import bearing
from bearing.config.schema import WindowConfig
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.datasets.simulated import TWO_FAULTS, sample_acquisition, sample_bearing
from bearing.inference.metadata import ModelMetadata
from bearing.inference.objectives import MultilabelObjective
from bearing.models.registry import build_classifier
from bearing.serialization.checkpoint import CLASSIFIER_PREFIX, Checkpoint, Provenance, write_checkpoint
from bearing.serialization.onnx_export import export_onnx
from bearing.simulation.context import sample_log_uniform
from bearing.simulation.field import FieldMachine
from bearing.transforms import restore_transform
from bearing.utils.parallel import map_parallel
from bearing.vibration.candidates import COMPONENTS, SPECTRUM_COUNT, SPECTRUM_FEATURE_COUNT, TABLE_SHAPE, FamilySearch
from bearing.vibration.geometry import FaultOrders
from bearing.vibration.interference import remove_spikes
from bearing.vibration.order_image import compute_window_spectra
from bearing.vibration.order_layout import MAX_SPEED_ERROR_RATIO
from benchmarks.calibration import collect_observations, fit_calibration, simulate_observations
from benchmarks.verdict_cases import read_examples, sample_other_bearing

SEED = 0
MACHINE_COUNT, CHUNK_SIZE = 40_000, 2000
"""The first chunk is the validation set."""
EPOCH_COUNT, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 12, 128, 0.004, 0.2, 0.1
IMAGE = {"name": "envelope", "search_speed": True, "follow_speed": True, "candidates": True}
LABELS = (*["normal"] * 8, *["inner", "outer", "ball"] * 3, "ball", "cage", "two faults")
MAX_SAMPLE_COUNT = 50_000
LOUD_BELT_INTERVAL = 13


def simulate_example(index: int) -> tuple[np.ndarray, list[bool]]:
    """Simulate machine number `index`, and return its table and its targets: `COMPONENTS`, then any damage."""
    rng = np.random.default_rng((SEED, index))
    label = LABELS[index % len(LABELS)]
    label = TWO_FAULTS[rng.integers(len(TWO_FAULTS))] if label == "two faults" else label
    orders, sample_count = sample_bearing(rng), MAX_SAMPLE_COUNT + 1
    while sample_count > MAX_SAMPLE_COUNT:
        rpm, sample_rate, sample_count = sample_acquisition(rng, orders)
    # The user states one speed, has a tachometer, or gives a range.
    max_scale = float(
        rng.choice([MAX_SPEED_ERROR_RATIO, 1, np.exp(sample_log_uniform(rng, 0.005, 0.8))], p=[0.76, 0.12, 0.12])
    )
    speed_error = 0.97 * np.log(max_scale) * rng.uniform(-1, 1)
    if max_scale == MAX_SPEED_ERROR_RATIO:
        speed_error = rng.choice([rng.normal(0, 0.003), rng.normal(0, 0.018), speed_error], p=[0.35, 0.35, 0.3])
    sweep = float(rng.choice([-1, 1]) * sample_log_uniform(rng, 0.01, 0.4)) if rng.random() < 0.06 else 0.0
    machine = FieldMachine(label, rpm, apply_slip(rng, orders), sample_rate, sample_count, (SEED, index, 1), sweep)
    if index % LOUD_BELT_INTERVAL == 0:  # A belt resembles a cage or a ball, so the network needs more of them.
        machine = replace(machine, nuisances=("belt",))
    # With a wrong speed or geometry the damage remains, but no component should be named.
    mistake = rng.choice(["", "speed", "geometry"], p=[0.88, 0.06, 0.06]) if not sweep else ""
    if mistake == "speed":
        speed_error = rng.choice([-1, 1]) * (np.log(max_scale) + rng.uniform(0.08, 0.7))
    elif mistake == "geometry":
        orders = sample_other_bearing(orders, index)
    spectra = compute_window_spectra(
        remove_spikes(machine.synthesize(), sample_rate),
        sample_rate=sample_rate,
        rpm=rpm / np.exp(speed_error),
        orders=orders,
        follow_speed=bool(sweep),
        shaft_angle=machine.compute_shaft_angle()[::20] if sweep and max_scale == 1 else None,
        scales=(1 / max_scale, max_scale),
    )
    table = FamilySearch(spectra).find_candidates(orders).table
    return table.astype(np.float16), [
        *(component in label and not mistake for component in COMPONENTS),
        label != "normal",
    ]


def apply_slip(rng: np.random.Generator, orders: FaultOrders) -> FaultOrders:
    """Change the cage's speed by up to 3.5%, and misstate the geometry of one bearing in five."""
    slip = float(np.clip(rng.laplace(0, 0.004 if rng.random() < 0.6 else 0.012), -0.035, 0.03))
    inner, outer, ball = (1 + rng.normal(0, 0.008, 3) * (rng.random() < 0.2)).tolist()
    return FaultOrders(
        inner=inner * (orders.inner - slip * orders.outer),
        outer=outer * orders.outer * (1 + slip),
        ball=ball * orders.ball * (1 + slip + rng.normal(0, 0.006)),
        cage=outer * orders.cage * (1 + slip),
    )


def simulate_examples(machine_count: int, cache_directory: Path | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the tables and the targets of all machines, whose last column is damage of any kind."""
    chunks = []
    for start in range(0, machine_count, CHUNK_SIZE):
        path = cache_directory and cache_directory / f"machines_{start}.npz"
        if path and path.exists():
            chunks.append(dict(np.load(path)))
            continue
        jobs = [(index,) for index in range(start, start + CHUNK_SIZE)]
        tables, targets = zip(*map_parallel(simulate_example, jobs, may_fork=True), strict=True)
        chunks.append({"tables": np.array(tables), "targets": np.array(targets)})
        print(f"Simulated {start + CHUNK_SIZE} of {machine_count} machines.", flush=True)
        if path:
            np.savez(path, **chunks[-1])
    tables, targets = (
        torch.from_numpy(np.concatenate([chunk[key] for chunk in chunks])) for key in ("tables", "targets")
    )
    return tables, targets.float()


def reduce_impulsiveness(tables: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Imitate windows with up to 50 times the samples, in which equally clear peaks come with far less kurtosis.

    It changes half of the `tables` in place. Impacts are the main evidence for a ball or a cage, so theirs shrink less.
    """
    exponents = torch.rand(len(tables)) * (torch.rand(len(tables)) < 0.5) * (1 - 0.6 * targets[:, [0, 3]].amax(dim=1))
    factors = (0.02**exponents).view(-1, 1, 1, 1)
    spectra = tables[:, 0, :, : SPECTRUM_COUNT * SPECTRUM_FEATURE_COUNT].unflatten(2, (SPECTRUM_COUNT, -1))
    log_kurtosis, impact_peaks, impact_rates = spectra[..., -4:-1], spectra[:, :, -1:, :-4], tables[..., -4:-1]
    log_kurtosis[:] = torch.log1p(torch.expm1(log_kurtosis) * factors)
    impact_peaks.lerp_(torch.tensor(-0.35), 1 - factors.sqrt())  # The value of a spectrum without impacts.
    impact_rates *= factors
    return tables


def train_classifier(tables: torch.Tensor, targets: torch.Tensor) -> torch.nn.Module:
    """Train the members of the ensemble independently."""
    torch.manual_seed(SEED)
    classifier = build_classifier(
        "orders", {"dropout": DROPOUT}, restore_transform(IMAGE), TABLE_SHAPE, len(COMPONENTS)
    )
    for member in classifier.get_submodule("network.members").children():
        train_member(member, tables, targets)
    return classifier


def train_member(member: torch.nn.Module, tables: torch.Tensor, targets: torch.Tensor) -> None:
    """Train for a fixed number of epochs on all but the validation set."""
    batch_count = (len(tables) - CHUNK_SIZE) // BATCH_SIZE
    optimizer = torch.optim.AdamW(member.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, EPOCH_COUNT * batch_count, pct_start=0.1)
    for epoch in range(1, EPOCH_COUNT + 1):
        member.train()
        for indices in (CHUNK_SIZE + torch.randperm(len(tables) - CHUNK_SIZE)).split(BATCH_SIZE)[:batch_count]:
            logits = member(reduce_impulsiveness(tables[indices].float(), targets[indices]))
            optimizer.zero_grad()
            functional.binary_cross_entropy_with_logits(logits, 0.002 + 0.996 * targets[indices]).backward()
            optimizer.step()
            scheduler.step()
        with torch.no_grad():
            loss = functional.binary_cross_entropy_with_logits(
                member.eval()(tables[:CHUNK_SIZE].float()), targets[:CHUNK_SIZE]
            )
        print(f"Epoch {epoch}: validation loss {loss:.4f}", flush=True)


def write_model(state: dict[str, torch.Tensor], metadata: ModelMetadata, path: Path) -> None:
    """Write the checkpoint `path`, and its export beside it."""
    provenance = Provenance("", TrainingFingerprints.from_spans([], simulated=True))
    content = {
        "bearing": Checkpoint(metadata, "orders", {"dropout": DROPOUT}, provenance).to_dict(),
        "state_dict": {CLASSIFIER_PREFIX + key: tensor for key, tensor in state.items()},
        "pytorch-lightning_version": lightning.__version__,
    }
    write_checkpoint(content, path)
    export_onnx(Checkpoint.load(path), path.with_suffix(".onnx"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=Path("checkpoints/unseen_bearings.ckpt"))
    parser.add_argument("--machine-count", type=int, default=MACHINE_COUNT, help=f"a multiple of {CHUNK_SIZE}")
    parser.add_argument("--cache", type=Path, help="an existing directory for the tables; empty it if the code changes")
    options = parser.parse_args()
    examples = list(read_examples(options.manifests))
    torch.set_num_threads(1)  # The weights then do not depend on the number of cores.
    state = train_classifier(*simulate_examples(options.machine_count, options.cache)).state_dict()
    metadata = ModelMetadata(
        objective=MultilabelObjective(
            [*COMPONENTS, "normal"], combinations=["ball+inner", "ball+outer", "inner+outer"]
        ),
        window=WindowConfig(resample=False, sample_rate=None, length=None, revolutions=100.0),
        image=IMAGE,
        image_shape=list(TABLE_SHAPE),
        batch_size=32,
        novelty_detector=None,
        simulated=True,
        tested_on="real machines, as its model card describes",
        bearings_held_out=True,
    )
    write_model(state, metadata, options.output)
    model = bearing.load(options.output.with_suffix(".onnx"))
    observations = collect_observations(model, examples) + simulate_observations(model)
    print(calibration := fit_calibration(observations))
    write_model(state, replace(metadata, calibration=calibration), options.output)


if __name__ == "__main__":
    main()
