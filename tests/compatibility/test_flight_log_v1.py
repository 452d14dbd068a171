"""A flight log as format 1 wrote it. It is never regenerated."""

from pathlib import Path

import pytest

LOG_DIRECTORY = Path(__file__).with_name("v1") / "flight"


@pytest.mark.parametrize(
    ("segment_name", "expected_text"), [("", "Person ahead"), ("flight-000002.jsonl.gz", "Walk started")]
)
def test_log_replays_whole_or_from_a_later_segment(run_cli, segment_name, expected_text):
    result = run_cli("replay", LOG_DIRECTORY / segment_name)
    assert expected_text in result.out
    assert result.err == ""
