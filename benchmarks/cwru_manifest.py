"""Write CWRU's catalogue as a manifest, with copies of healthy files substituted for missing originals.

  python -m benchmarks.cwru_manifest ORIGINALS COPIES TABLE.csv

COPIES holds 98.mat, 99.mat and 100.mat, resampled to 12 kHz. Those who have the originals need no manifest.
"""

import sys
from pathlib import Path

from scipy.io import whosmat

from bearing.datasets.cwru import SENSORS, list_cwru_entries
from bearing.utils.filesystem import format_csv, write_text
from bearing.utils.ownership import require_replaceable

COPY_RATE_HZ = 12_000


def write_manifest(originals: Path, copies: Path, table: Path) -> None:
    require_replaceable(table, "a table of CWRU files", lambda path: b",unseen_part" in path.read_bytes()[:400])
    entries = []
    for row in list_cwru_entries(root=originals.resolve(), downloads=originals):
        entry = dict(row.columns)
        copy = copies.resolve() / f"{entry['number']}.mat"
        if not Path(entry["file"]).exists() and copy.exists():
            entry |= {"file": str(copy), "sample_rate": COPY_RATE_HZ}
        if Path(entry["file"]).exists():
            names = [name for name, *_ in whosmat(entry["file"]) if SENSORS[entry["sensor"]] in name]
            matching_names = [name for name in names if f"{entry['number']:03}" in name] or names
            entries.append(entry | {"channel": matching_names[0]})
    table.parent.mkdir(parents=True, exist_ok=True)
    write_text(table, format_csv(entries))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    write_manifest(*map(Path, sys.argv[1:]))
