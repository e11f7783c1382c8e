import os
import subprocess
import sys
import sysconfig

import pytest

from bearing.__main__ import COMMANDS, main
from bearing.utils.cli import format_command, quote_command, run_command


@pytest.mark.parametrize(
    ("platform", "argument", "quoted"),
    [
        ("linux", "data.root=my files", "'data.root=my files'"),
        ("win32", r"data.root=C:\données\pump", r"data.root=C:\données\pump"),
        ("win32", "data.root=C:\\R&D files\\", r'"data.root=C:\R&D files\\"'),
        ("win32", "image.shape=[16,32]", '"image.shape=[16,32]"'),
        ("win32", 'split.test_groups=["a"]', '"split.test_groups=[""a""]"'),
        ("win32", "", '""'),
    ],
)
def test_quote_command_uses_the_platform_shell_syntax(platform, argument, quoted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        line = quote_command(["bearing", "train", argument])
    assert line == f"bearing train {quoted}"


@pytest.mark.parametrize("activated", [True, False])
def test_format_command_runs_with_and_without_an_activated_environment(activated, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts") if activated else os.getcwd())  # noqa: PTH109
    line = format_command("cache", ["output_dir=old", "cache_dir=my cache"])
    assert line.startswith("bearing cache") == activated
    assert "my cache" in subprocess.run(line, shell=True, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_120_columns(name, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "120")
    assert main([name, "--help"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("Sweep files in")]
    assert max(map(len, lines)) <= 120
    assert any(line.startswith(f"  bearing {name}") for line in lines)


def test_run_command_names_a_missing_training_dependency(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert run_command(lambda _: __import__("optuna"), "", []) == 2
    assert "This needs optuna" in capsys.readouterr().err
    with pytest.raises(ModuleNotFoundError):
        run_command(lambda _: __import__("absent_package"), "", [])


def test_import_disables_onnx_runtime_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    program = "import bearing, os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1"
