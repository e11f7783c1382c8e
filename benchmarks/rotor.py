"""Count the rotor findings on recordings whose rotor condition is known.

  python -m benchmarks.rotor machines/labelled.csv [more tables]

Rows are grouped by `machine` and `condition`, and all three axes of `adi` are read. ADI does not state the range of
its ADXL356, so `adi` is also scored at three assumed sensitivities. The baseline suspects unbalance wherever 1× is the
highest peak of any channel's velocity spectrum.
"""

import argparse
import csv
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import bearing
from bearing.io import open_channels
from bearing.vibration.velocity import VelocityMeter

ADI_FULL_SCALE_MV = 2000
CODES = ("dominant_1x", "dominant_2x", "shaft_harmonics", "twice_line_frequency", "baseline")


def has_highest_peak_at_1x(path: Path, rpm: float, **read_options: Any) -> bool:
    for stream in open_channels(path, **read_options).streams:
        meter = VelocityMeter(stream.sample_rate, rpm)
        for block in stream.iterate_blocks():
            meter.add_block(block)
        spectrum = meter.compute_velocity_spectrum()
        if spectrum and abs(60 * spectrum.power.argmax() * spectrum.resolution_hz / rpm - 1) < 0.12:
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", type=Path)
    model = bearing.load()
    counts: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for table in parser.parse_args().tables:
        with table.open(encoding="utf-8") as file:
            rows = {row["file"]: row for row in csv.DictReader(file)}
        for name, row in rows.items():
            is_adi = row["machine"] == "adi"
            condition = ("unbalance" if "unbalance" in row["condition"] else row["condition"]) if is_adi else ""
            condition = condition if condition in ("unbalance", "misaligned", "bent shaft") else "none known"
            settings: dict[str, Any] = {"rpm": float(row["rpm"])}
            settings["channel"] = "all" if is_adi else row["channel"] or None
            settings["sample_rate"] = float(row["sample_rate"]) if row.get("sample_rate") else None
            baseline = ["baseline"] if has_highest_peak_at_1x(table.parent / name, **settings) else []
            settings["orders"] = {fault: float(row[f"orders_{fault}"]) for fault in ("inner", "outer", "ball")}
            for sensitivity in (None, 20, 40, 80) if is_adi else (None,):
                unit = {"unit": "g", "scale": ADI_FULL_SCALE_MV / sensitivity} if sensitivity else {}
                try:
                    diagnosis = model.diagnose(table.parent / name, **settings, **unit)
                except bearing.InputError as error:
                    diagnosis = error.diagnosis  # type: ignore[attr-defined]
                key = f"{sensitivity} mV/g" if sensitivity else "unknown", row["machine"], condition
                counts[key].update({"files", *baseline, *(finding.code for finding in diagnosis.findings)})
    print("| unit | machine | rotor fault | files |", " | ".join(CODES), "|")
    for key, count in sorted(counts.items()):
        print("|", " | ".join([*key, *(str(count[name]) for name in ("files", *CODES))]), "|")


if __name__ == "__main__":
    main()
