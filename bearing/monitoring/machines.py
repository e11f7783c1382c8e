"""Group files into machines, and resolve the settings with which each file is read."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bearing.config.commands import MachineOptions, MonitorOptions, OrderOptions
from bearing.config.reading import READ_OPTIONS
from bearing.datasets.files import expand_paths, get_natural_sort_key, list_recording_files
from bearing.inference.machine import MachineSpec
from bearing.io import Channels, open_channels
from bearing.io.errors import format_list
from bearing.monitoring.directories import find_machine_names
from bearing.utils.errors import InputError
from bearing.vibration.geometry import FaultOrders, select_bearing_columns


@dataclass(frozen=True, eq=False)
class RecordingSetup:
    """How a file is read, and the speed and bearing of its machine.

    Files with the same settings share one instance. Its lists have one item, or one for each channel.
    """

    arguments: list[dict[str, Any]]
    """The keyword arguments of `Predictor.diagnose`."""
    machines: list[MachineSpec]
    is_stopped: bool
    bearing_error: str = ""
    """Why a bearing that the manifest describes has no fault orders. The machine is then monitored without them."""

    @classmethod
    def from_options(
        cls, options: MachineOptions, orders: OrderOptions, rows: Sequence[Mapping[str, Any]] = ({},)
    ) -> "RecordingSetup":
        """Create a setup from the settings and a file's manifest rows, of which there may be one for each channel."""
        rows = (
            list({row["channel"]: row for row in rows}.values()) if all("channel" in row for row in rows) else rows[:1]
        )
        arguments = [options.get_diagnose_arguments(orders, row) for row in rows]
        if is_stopped := arguments[0].get("rpm") == 0:
            arguments = [channel_arguments | {"rpm": None} for channel_arguments in arguments]
        machines, bearing_error = [], ""
        for channel_arguments, row in zip(arguments, rows, strict=True):
            try:
                machines.append(MachineSpec.from_arguments(channel_arguments))
            except InputError as error:
                if not select_bearing_columns(row):
                    raise
                machines.append(MachineSpec.from_arguments(channel_arguments, needs_bearing=False))
                bearing_error = str(error)
        return cls(arguments, machines, is_stopped, bearing_error)

    @cached_property
    def key(self) -> str:
        # The orders may come from the user's table of bearings, which can change under its name.
        return repr((self.arguments, [machine.orders for machine in self.machines], self.is_stopped))

    @property
    def has_bearing(self) -> bool:
        return any(machine.orders for machine in self.machines)

    @property
    def has_speed(self) -> bool:
        return bool(self.machines[0].speeds or "tachometer" in self.arguments[0])

    def open_file(self, file: str) -> Channels:
        read_arguments = {
            key: value for key, value in self.arguments[0].items() if key in (*READ_OPTIONS, "tachometer")
        }
        if len(self.arguments) > 1:
            read_arguments["channel"] = [channel_arguments["channel"] for channel_arguments in self.arguments]
        return open_channels(file, **read_arguments)

    def get_arguments(self, channel_index: int) -> dict[str, Any]:
        return self.arguments[channel_index % len(self.arguments)]

    def get_orders(self, channel_index: int) -> FaultOrders | None:
        return self.machines[channel_index % len(self.machines)].orders

    def measure_speed(self, channels: Channels) -> tuple[float | None, tuple[str, ...]]:
        """Get a recording's speed in rpm, and any notes on it. A range of speeds gives None."""
        machine, stream = self.machines[0], channels.streams[0]
        try:
            machine = machine.with_tachometer(channels.tachometer, stream.length / stream.sample_rate)
        except InputError as error:  # A machine at rest gives no pulses, and its levels will show that.
            return (0 if self.is_stopped else None), (f"The speed is unknown. {error}",)
        if machine.speeds and (machine.angle or not machine.speeds.is_range):
            return machine.speeds.rpm, machine.notes
        return (0 if self.is_stopped else None), ()


@dataclass
class MachineFiles:
    """A machine's files in natural order. `labels` are their relative paths, which may hold dates."""

    name: str
    origin: str
    """The directory or manifest that lists the files."""
    files: list[str]
    labels: list[str]
    setups: list[RecordingSetup]
    rows: list[Mapping[str, Any]] = field(default_factory=list)
    """Each file's cells, if it came from a manifest."""
    reference_count: int = 0
    """The number of leading files that come from `baseline=DIRECTORY`."""
    external_count: int = 0
    """The number of those that are not among the machine's own files."""
    root: str = ""
    """The resolved directory to which `labels` are relative, with a final separator. Empty for a manifest."""
    is_selection: bool = False
    """Whether the files were named one by one, so that their directory may hold other machines too."""
    manifest_indices: list[int] = field(default_factory=list)
    """Each file's index in its manifest."""
    repairs: list[str] = field(default_factory=list)
    """The items of `repaired=` that apply to this machine."""
    error: str = ""
    """Why this machine of a plant cannot be monitored at all."""


def list_machines(paths: Sequence[str], options: MonitorOptions, orders: OrderOptions) -> list[MachineFiles]:
    """List the machines in `paths` and in `options.manifest`.

    Parameters
    ----------
    paths : sequence of str
        Directories, each with one or more machines, and files or patterns, which together form one machine.
    options, orders
        The command's settings. A manifest gives one machine for each name in its `machine` column.

    Returns
    -------
    list of MachineFiles
        Each with a unique name.
    """
    if not (paths or options.manifest):
        raise InputError(
            "Name a directory of recordings, or manifest=TABLE. With demo=true, it monitors a simulated pump."
        )
    setup = RecordingSetup.from_options(options, orders) if paths else None
    references = _list_files(options.baseline) if _is_directory(options.baseline) else []
    reference_paths = set(map(os.path.abspath, references))
    directories = [path for path in paths if _is_directory(path, allow_number=True)]
    machines = []
    if setup:
        if setup.has_bearing and not setup.has_speed:
            raise InputError("To name the part, give the shaft speed as well as the bearing, as in rpm=1480.")
        machines += [
            machine
            for directory in directories
            for machine in _list_directory_machines(directory, setup, reference_paths)
        ]
        if loose_paths := [path for path in paths if path not in directories]:
            machines.append(_group_loose_files(loose_paths, setup))
    if options.manifest:
        machines += _list_manifest_machines(Path(options.manifest).expanduser(), options, orders)
    if references:
        if len(machines) > 1:
            raise InputError(f"baseline={options.baseline} applies to one machine, but there are {len(machines)}.")
        machines = [_prepend_references(machines[0], references, setup or machines[0].setups[0])]
    names = [machine.name for machine in machines]
    for machine in machines:
        machine.name = machine.origin if names.count(machine.name) > 1 else machine.name
    for text in options.repaired.strip("[]").split(",") if options.repaired else []:
        _assign_repair(text.strip(" '\""), machines)
    return machines


def _assign_repair(text: str, machines: Sequence[MachineFiles]) -> None:
    """Add one item of `repaired=` to the one machine that it identifies, by a name prefix or by a file."""
    for machine in sorted(machines, key=lambda machine: -len(machine.name)):
        if text.casefold().startswith(f"{machine.name.casefold()}:"):
            machine.repairs.append(text[len(machine.name) + 1 :].strip())
            return
    matches = [
        machine
        for machine in machines
        if len(machines) == 1 or text in (*machine.files, *machine.labels, *map(os.path.basename, machine.files))
    ]
    if len(matches) != 1:
        raise InputError(
            f"repaired={text} does not identify one of the {len(machines)} machines: "
            f"{format_list([machine.name for machine in machines], max_count=8)}. "
            f'Give its name first, as in repaired="{machines[0].name}:2025-04-03".'
        )
    matches[0].repairs.append(text)


def _is_directory(text: str, *, allow_number: bool = False) -> bool:
    return (allow_number or not text.isdecimal()) and os.path.isdir(os.path.expanduser(text))  # noqa: PTH111, PTH112


def _list_files(directory: str) -> list[str]:
    if not (files := list_recording_files(str(Path(directory).expanduser()))):
        raise InputError(f"{directory}: this directory holds no recordings.")
    return files


def _list_directory_machines(directory: str, setup: RecordingSetup, references: set[str]) -> list[MachineFiles]:
    root, files = Path(directory).expanduser(), _list_files(directory)
    prefix_length = len(os.path.join(root, ""))  # noqa: PTH118
    groups: dict[str, list[str]] = defaultdict(list)
    names = find_machine_names([file[prefix_length:] for file in files])
    for file, name in zip(files, names, strict=True):
        groups["" if references and os.path.abspath(file) in references else name].append(file)  # noqa: PTH100
    if references and len(groups) == 2 and set(map(os.path.abspath, groups.get("", "?"))) <= references:
        groups = {"": files}  # The baseline's directory lies beside that of the later recordings.
    root = root.resolve()
    return [
        MachineFiles(
            name or root.name,
            str(root / name),
            machine_files,
            [file[prefix_length:] for file in machine_files],
            [setup] * len(machine_files),
            root=os.path.join(root, ""),  # noqa: PTH118
        )
        for name, machine_files in groups.items()
    ]


def _group_loose_files(paths: Sequence[str], setup: RecordingSetup) -> MachineFiles:
    file_paths = sorted(set(expand_paths(paths)), key=get_natural_sort_key)
    if not any(map(os.path.lexists, file_paths)):
        raise InputError(f"{paths[0]}: there is no such file or directory.")
    directory = Path(os.path.commonpath([path.absolute().parent for path in file_paths]))
    labels = [str(path.absolute().relative_to(directory)) for path in file_paths]
    directory, files = directory.resolve(), list(map(str, file_paths))
    root = os.path.join(directory, "")  # noqa: PTH118
    return MachineFiles(
        directory.name, str(directory), files, labels, [setup] * len(file_paths), root=root, is_selection=True
    )


def _list_manifest_machines(path: Path, options: MonitorOptions, orders: OrderOptions) -> list[MachineFiles]:
    from bearing.datasets.manifest import read_manifest

    groups: dict[str, dict[str, list[Mapping[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    labels = {}
    entries = read_manifest(path, allow_missing=True, encoding=options.encoding)
    indices = {entry.columns["file"]: index for index, entry in enumerate(entries)}
    for entry in sorted(entries, key=lambda entry: get_natural_sort_key(entry.name)):
        groups[str(entry.columns.get("machine", ""))][entry.columns["file"]].append(entry.columns)
        labels[entry.columns["file"]] = entry.name
    if "" in groups and len(groups) > 1:
        raise InputError(f"{path}: {labels[next(iter(groups['']))]} has no machine. Fill in its `machine` cell.")

    setups_by_key: dict[str, RecordingSetup] = {}

    def get_setup(rows: list[Mapping[str, Any]]) -> RecordingSetup:
        key = repr([[item for item in row.items() if item[0] not in ("file", "time")] for row in rows])
        if key not in setups_by_key:
            try:
                setups_by_key[key] = RecordingSetup.from_options(options, orders, rows)
            except InputError as error:
                raise InputError(f"{path}: {labels[rows[0]['file']]}: {error}") from None
        return setups_by_key[key]

    machines = []
    for name, files in groups.items():
        try:
            setups, error_message = [get_setup(rows) for rows in files.values()], ""
        except InputError as error:
            if len(groups) == 1:
                raise
            setups, error_message = (
                [RecordingSetup.from_options(MonitorOptions(), OrderOptions())] * len(files),
                str(error),
            )
        machines.append(
            MachineFiles(
                name or path.stem,
                f"{path.resolve()}: {name}",
                files=list(files),
                labels=[labels[file] for file in files],
                setups=setups,
                rows=[rows[0] for rows in files.values()],
                manifest_indices=[indices[file] for file in files],
                error=error_message,
            )
        )
    return machines


def _prepend_references(machine: MachineFiles, references: list[str], setup: RecordingSetup) -> MachineFiles:
    """Put the files of `baseline=DIRECTORY` first."""
    index_by_path = {os.path.abspath(file): index for index, file in enumerate(machine.files)}  # noqa: PTH100
    reference_indices = [index_by_path.get(os.path.abspath(file)) for file in references]  # noqa: PTH100
    external_files = [file for file, index in zip(references, reference_indices, strict=True) if index is None]
    leading_indices = [index for index in reference_indices if index is not None]
    order = leading_indices + sorted(set(index_by_path.values()) - set(leading_indices))
    return replace(
        machine,
        manifest_indices=[-1] * len(external_files) + [machine.manifest_indices[i] for i in order]
        if machine.rows
        else [],
        files=external_files + [machine.files[index] for index in order],
        labels=[Path(file).name for file in external_files] + [machine.labels[index] for index in order],
        setups=[setup] * len(external_files) + [machine.setups[index] for index in order],
        rows=[{}] * len(external_files) + [machine.rows[index] for index in order] if machine.rows else [],
        reference_count=len(references),
        external_count=len(external_files),
    )
