import tomllib
from pathlib import Path

import msgspec

from wearable.roadside.messages import PhaseUpdate
from wearable.roadside.phase_sources import RecordedPhaseSource
from wearable.roadside.site import read_site_config

V1_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "v1"


def test_format_1_site_keeps_every_value():
    expected = tomllib.loads((V1_DIRECTORY / "site.toml").read_text())
    expected["crossing"][0]["camera"][0]["folder_fps"] = 30
    expected["pins"]["output"] = "pulse"
    actual = msgspec.json.decode(msgspec.json.encode(read_site_config(V1_DIRECTORY / "site.toml")))
    assert actual == expected


def test_format_1_phase_recording_is_read():
    with (V1_DIRECTORY / "phases.jsonl").open("rb") as stream:
        updates = [
            phase for _, phase in RecordedPhaseSource(stream, "", ["north"]).poll_phases(20) if 0 <= phase.t < 20
        ]
    assert updates == [
        PhaseUpdate(0, False),
        PhaseUpdate(1, False),
        PhaseUpdate(3, True, 9.5),
        PhaseUpdate(15.5, False),
    ]
