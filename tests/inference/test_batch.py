import json
import shutil
from pathlib import Path

import bearing
from bearing import diagnose


def test_parallel_diagnosis_matches_single_files(new_recordings, capsys):
    originals = sorted(new_recordings.glob("*/*.wav"))
    paths = [shutil.copy(originals[index % 4], f"{index}.wav") for index in range(70)]
    assert diagnose.main([*paths, "rpm=1797", "bearing=6205", "format=json"]) == 0
    expected_scores = [bearing.load().diagnose(path, rpm=1797, bearing=6205).scores for path in originals]
    entries = json.loads(capsys.readouterr().out)
    assert [(entry["file"], entry["scores"]) for entry in entries] == [
        (paths[index], expected_scores[index % 4]) for index in range(70)
    ]


def test_channel_setting_is_refused_if_every_manifest_row_overrides_it(new_recordings, run_refused):
    shutil.copy(next(new_recordings.glob("outer/*.wav")), "a.wav")
    arguments = ["manifest=route.csv", "rpm=1797", "bearing=6205"]
    Path("route.csv").write_text("file,channel\na.wav,0\na.wav,0\n")
    assert "channel=1 would have no effect" in run_refused(diagnose, *arguments, "channel=1")
    assert diagnose.main([*arguments, "channel=0"]) == 0
    assert diagnose.main([*arguments, "a.wav", "channel=all"]) == 0
    Path("route.csv").write_text("file,channel\na.wav,0\na.wav,\n")
    assert diagnose.main([*arguments, "channel=all"]) == 0
