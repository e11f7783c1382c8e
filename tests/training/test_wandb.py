import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import wandb
import yaml
from click.testing import CliRunner
from wandb import wandb_agent
from wandb.cli.cli import cli
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.lib.wbauth import write_netrc_auth

from bearing import crossvalidate, evaluate
from bearing import sweep as sweep_command
from bearing.config.compose import compose
from bearing.config.presets import CONFIG_DIRECTORY, list_presets
from bearing.training.wandb_logger import resolve_wandb_mode

BLOCK, HEADER = 32768, 7


@pytest.fixture(autouse=True)
def _fresh_wandb_session():
    """wandb reads its settings and its login once in a session."""
    wandb.teardown()
    yield
    wandb.teardown()


def read_offline_records(directory):
    (path,) = Path(directory).glob("wandb/offline-run-*/*.wandb")
    return read_run_file(path)


def read_run_file(path):
    """Read back an offline run, which is a log in LevelDB's format."""
    content, at, pending = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(content):
        if (left := -at % BLOCK) and left < HEADER:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        pending, at = pending + content[at + HEADER : at + HEADER + size], at + HEADER + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def parse_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def create_agent_command(name, swept, run_id="abc123"):
    """The command and the environment with which W&B's own agent would start a trial."""
    sweep = yaml.safe_load((CONFIG_DIRECTORY / f"sweep/{name}.yaml").read_text())
    agent = mock.Mock(_sweep_command=sweep["command"], _function=None, _in_jupyter=False, _run_processes={})
    order = {
        "run_id": run_id,
        "program": sweep["program"],
        "args": {key: {"value": value} for key, value in swept.items()},
    }
    with (
        mock.patch.object(wandb_agent, "AgentProcess") as process,
        mock.patch.dict(os.environ, WANDB_SWEEP_ID="sweep"),
    ):
        wandb_agent.Agent._command_run(agent, order)
    return process.call_args.kwargs["command"], process.call_args.kwargs["env"], sweep


@pytest.mark.parametrize("name", list_presets("sweep"))
def test_agents_command_gives_the_swept_values(name):
    parameters = yaml.safe_load((CONFIG_DIRECTORY / f"sweep/{name}.yaml").read_text())["parameters"]
    swept = {key: spec["values"][0] if "values" in spec else spec["min"] for key, spec in parameters.items()}
    command, _, _ = create_agent_command(name, swept)
    assert command[1:4] == ["python", "-m", "bearing.train"]
    config = compose(command[4:])
    assert {key: getattr(getattr(config, key.split(".")[0]), key.split(".")[1]) for key in swept} == swept


def test_agents_trial_logs_under_the_files_names_and_skips_the_test(user_recordings, fast_settings):
    swept = {"model.learning_rate": 3e-05, "model.dropout": 0.25}
    command, environment, sweep = create_agent_command("learning_rate_dropout", swept)
    environment |= {
        "WANDB_MODE": "offline",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}",
    }
    smaller = ["data=files", f"data.root={user_recordings}", *fast_settings, "output_dir=trials"]
    finished = subprocess.run([*command, *smaller], env=environment, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    assert "nanobind" not in finished.stderr

    directory = Path("trials/abc123")
    metrics = json.loads((directory / "metrics.json").read_text())
    assert "test" not in metrics
    assert [path.name for path in directory.glob("*.ckpt")] == ["best.ckpt"]
    records = list(read_offline_records(directory))
    (run,) = [record.run for record in records if record.HasField("run")]
    assert run.run_id == "abc123"
    assert swept.items() <= parse_items(run.config.update).items()
    history = [parse_items(record.history.item) for record in records if record.HasField("history")]
    name = sweep["metric"]["name"]
    assert [step[name] for step in history if name in step] == [epoch[name] for epoch in metrics["history"]]
    assert any("examples" in step for step in history)
    assert not any(record.HasField("artifact") for record in records)
    sent = "".join(str(record) for record in records)
    assert not run.host
    for private in (
        str(Path.cwd()),
        str(user_recordings.parent),
        sys.prefix,
        "requirements.txt",
        f'"{socket.gethostname()}"',
    ):
        assert private not in sent
    assert {path.suffix for path in directory.glob("wandb/offline-run-*/files/**/*") if path.is_file()} == {".png"}
    assert evaluate.main([f"checkpoint={directory / 'best.ckpt'}"]) == 0


def test_checkpoints_and_recordings_are_uploaded_on_request(user_recordings, fast_settings, run_training):
    uploads = ["wandb.mode=offline", "wandb.upload_checkpoint=true", "wandb.upload_recordings=true"]
    directory, metrics = run_training("data=files", f"data.root={user_recordings}", *fast_settings, *uploads)
    wandb.teardown()
    records = list(read_offline_records(directory))
    assert {record.artifact.type for record in records if record.HasField("artifact")} == {"model", "dataset"}
    summary = parse_items(item for record in records for item in record.summary.update)
    assert summary["test_accuracy"] == metrics["test"]["accuracy"]


@pytest.mark.parametrize(
    ("arguments", "environment", "mode"),
    [
        ("", {}, "offline"),
        ("wandb.mode=online", {}, "offline"),
        ("", {"WANDB_API_KEY": "k" * 40}, "online"),
        ("", {"WANDB_API_KEY": "k" * 40, "WANDB_MODE": "offline"}, "offline"),
        ("data=files data.root=x", {"WANDB_API_KEY": "k" * 40}, "offline"),
        ("experiment=cwru_drive_end_4 data.manifest=x.csv", {"WANDB_API_KEY": "k" * 40}, "offline"),
        ("data=files data.root=x wandb.mode=online", {"WANDB_API_KEY": "k" * 40}, "online"),
        ("data=files data.root=x", {"WANDB_API_KEY": "k" * 40, "WANDB_SWEEP_ID": "sweep"}, "online"),
    ],
)
def test_online_mode_needs_a_login_and_consent_for_user_files(arguments, environment, mode, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert resolve_wandb_mode(compose(arguments.split())) == mode


@pytest.mark.parametrize(("command", "mode"), [("online", "online"), ("offline", "offline"), ("disabled", "disabled")])
def test_wandbs_own_login_and_switches_are_honoured(command, mode, monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_BASE_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    write_netrc_auth(host=wandb.Settings().base_url, api_key="k" * 40)  # As `wandb login` does, with no request.
    assert CliRunner().invoke(cli, [command]).exit_code == 0
    wandb.teardown()
    assert resolve_wandb_mode(compose([])) == mode
    wandb.teardown()
    assert resolve_wandb_mode(compose(["wandb.mode=online"])) == "online"


@pytest.mark.parametrize(
    "signals", [["SIGTERM"], ["SIGINT"], ["SIGINT", *["SIGTERM"] * 200]], ids=["agent", "poll", "both"]
)
def test_trial_that_the_sweep_stops_has_not_failed(signals, fast_settings):
    command, environment, _ = create_agent_command("bayesian", {"model.dropout": 0.25})
    smaller = ["data=simulated", "experiment=demo", *fast_settings, "trainer.max_epochs=10000", "output_dir=trials"]
    trial = subprocess.Popen([sys.executable, *command[2:], *smaller], env=environment | {"WANDB_MODE": "offline"})
    directory = Path("trials/abc123")
    while not (directory / "best.ckpt").exists():
        assert trial.poll() is None
        time.sleep(0.01)
    for name in signals:
        trial.send_signal(getattr(signal, name))
        time.sleep(0.05)
    assert trial.wait(120) == 0
    assert [record.exit.exit_code for record in read_offline_records(directory) if record.HasField("exit")] == [0]
    assert "stopped this trial" in json.loads((directory / "metrics.json").read_text())["notes"][-1]


def test_wandb_failure_does_not_stop_training(fast_settings, run_training, monkeypatch, capsys):
    run = mock.Mock(**{"log.side_effect": [None, BrokenPipeError("the service died")]})
    monkeypatch.setattr(wandb, "init", lambda **_: run)
    _, metrics = run_training(*fast_settings, "trainer.max_epochs=3", "wandb.mode=offline")
    assert len(metrics["history"]) == 3
    assert capsys.readouterr().err.count("W&B failed") == 1


def read_trial_runs(study_directory="study"):
    """Return the run record, config, history, summary and exit code of each offline trial, sorted by name."""
    wandb.teardown()
    runs = []
    for path in Path(study_directory).glob("wandb/offline-run-*/*.wandb"):
        records = list(read_run_file(path))
        run = next(record.run for record in records if record.HasField("run"))
        trial = SimpleNamespace(
            run=run,
            config=parse_items([*run.config.update, *(item for record in records for item in record.config.update)]),
            history=[parse_items(record.history.item) for record in records if record.HasField("history")],
            summary=parse_items(item for record in records for item in record.summary.update),
            exit_code=next(record.exit.exit_code for record in records if record.HasField("exit")),
            text="".join(map(str, records)),
        )
        runs.append(trial)
    return sorted(runs, key=lambda trial: trial.run.display_name)


def test_sweep_logs_its_trials_as_one_offline_group_without_a_login(fast_settings, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_RUN_ID", "inherited")
    content = {
        "method": "grid",
        "project": "paper",
        "command": ["callbacks.ema._target_=lightning.pytorch.callbacks.EMAWeightAveraging"],
        "parameters": {"callbacks.ema.decay": {"values": [0.5, 0.9]}, "window.length": {"values": [1024, 2**21]}},
    }
    Path("grid.yaml").write_text(yaml.safe_dump(content))
    arguments = [argument for argument in fast_settings if not argument.startswith("window.length")]
    assert sweep_command.main(["grid.yaml", *arguments, "count=3", "wandb.tags=[a,b]", "output_dir=study"]) == 0
    trials = read_trial_runs()
    assert [trial.run.display_name for trial in trials] == ["study-0000", "study-0001", "study-0002"]
    assert {(trial.run.run_group, trial.run.project, *trial.run.tags) for trial in trials} == {
        ("study", "paper", "a", "b")
    }
    assert len({trial.run.run_id for trial in trials}) == 3
    assert [trial.config["callbacks.ema.decay"] for trial in trials] == [0.5, 0.5, 0.9]
    assert [(trial.summary["state"], trial.exit_code) for trial in trials] == [
        ("complete", 0),
        ("failed", 1),
        ("complete", 0),
    ]
    metrics = json.loads(Path("study/trials/0002.json").read_text())["metrics"]
    logged_losses = [step["val_loss"] for step in trials[2].history if "val_loss" in step]
    assert logged_losses == pytest.approx([epoch["val_loss"] for epoch in metrics["history"]])
    assert trials[2].summary["val_loss"] == metrics["validation"]["val_loss"]
    assert not any(str(Path.cwd()) in trial.text for trial in trials)


NEIGHBOUR = ["data.recordings=1", "data.seconds=1.5", "image=spectrum", "image.shape=[16,32]", "model=twodpca"]


def test_crossvalidate_logs_only_if_a_wandb_setting_is_given(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    assert crossvalidate.main([*NEIGHBOUR, "baselines=[]", "output_dir=silent"]) == 0
    assert not Path("silent/wandb").exists()
    Path("short.yaml").write_text("window: {length: 512}")
    recipe = f"recipe={Path('short.yaml').resolve()}"
    assert crossvalidate.main([*NEIGHBOUR, recipe, "wandb.group=ablation", "output_dir=study"]) == 0
    trials = read_trial_runs()
    assert [trial.config["recipe"] for trial in trials] == ["short.yaml"] * 2
    assert [(trial.run.run_group, trial.config["model"]) for trial in trials] == [
        ("ablation", "twodpca"),
        ("ablation", "forest"),
    ]
    rows = json.loads(Path("study/summary.json").read_text())["recipes"].values()
    assert [trial.summary["test_accuracy"] for trial in trials] == [row["accuracy"]["mean"] for row in rows]


def test_study_stops_logging_after_a_wandb_failure(monkeypatch, capsys):
    monkeypatch.setattr(wandb, "init", mock.Mock(side_effect=TimeoutError("no response")))
    assert crossvalidate.main([*NEIGHBOUR, "seeds=3", "baselines=[]", "wandb.mode=offline"]) == 0
    assert wandb.init.call_count == capsys.readouterr().err.count("W&B failed") == 1
