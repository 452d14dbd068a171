import re

import pytest

from wearable import UserError
from wearable.deploy.selftest import SelfTestOutput
from wearable_bench.accuracy.mot_labels import FrameLabels, read_ground_truth
from wearable_bench.accuracy.processors import PROCESSORS, compare_outputs
from wearable_bench.accuracy.tracking import compute_idf1

BOX = (0, 0, 10, 10)
DISTANT_BOX = (50, 0, 60, 10)


@pytest.mark.parametrize(
    ("ignored", "predictions", "expected_idf1"),
    [
        pytest.param({}, [{7: BOX}] * 4, 100, id="perfect"),
        pytest.param({}, [{7: BOX}] * 3 + [{8: BOX}], 75, id="identity switch"),
        pytest.param({}, [{7: BOX}] * 2 + [{}] * 2, 200 / 3, id="missed frames"),
        pytest.param({}, [{}] * 4, 0, id="no predictions"),
        pytest.param({}, [{7: BOX, 8: DISTANT_BOX}] * 4, 200 / 3, id="false track"),
        pytest.param({2: DISTANT_BOX}, [{7: BOX, 8: DISTANT_BOX}] * 4, 100, id="ignored label"),
    ],
)
def test_idf1_matches_worked_examples(ignored, predictions, expected_idf1):
    ground_truth = [FrameLabels(scored={1: BOX}, ignored=ignored)] * 4
    assert compute_idf1(ground_truth, predictions) == pytest.approx(expected_idf1)


@pytest.mark.parametrize("invalid_row", ["0,7,1,1,10,10,1", "3,7,1,1,10,10,1", "1,7,1,1", "frame,id"])
def test_ground_truth_rows_must_fit_the_video(tmp_path, invalid_row):
    (tmp_path / "clip.gt.txt").write_text("2,7,1,1,10,10,1,-1\n")
    assert read_ground_truth(tmp_path / "clip.mp4", 2) == [FrameLabels(), FrameLabels(scored={7: BOX})]
    (tmp_path / "clip.gt.txt").write_text(f"2,7,1,1,10,10,1\n{invalid_row}")
    with pytest.raises(UserError, match="line 2"):
        read_ground_truth(tmp_path / "clip.mp4", 2)


def test_accuracy_is_reported_for_each_condition(run_cli, street_dataset_yaml, tmp_path):
    dataset_path = tmp_path / "data.yaml"
    dataset_path.write_text(f"test: {street_dataset_yaml.parent / 'images/train'}\nnames: [person]")
    output = run_cli("bench", "accuracy", dataset_path).out
    ap50_by_condition = {name: float(ap50) for name, ap50 in re.findall(r"AP50, (.*): person ([\d.]+)", output)}
    assert len(ap50_by_condition) == len(re.findall(r"person [\d.]+ \([\d.]+ to [\d.]+\)", output)) == 10
    assert ap50_by_condition["as they are"] > 90
    assert ap50_by_condition["darkened"] < ap50_by_condition["as they are"]


def test_processor_check_fails_without_an_emulator(run_cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = run_cli("bench", "processors", "--model", "crosswalk")
    assert result.status == 1
    assert result.out.count("not checked") == len(PROCESSORS)


def test_processor_outputs_disagree_if_a_box_is_missing():
    car = SelfTestOutput(labels=("car",), scores=(0.8,), boxes=((0, 0, 50, 50),))
    assert compare_outputs([car], [car]) == (True, "agrees on 1 of 1 images, to the last bit.")
    outputs_agree, summary = compare_outputs([car, car], [car, SelfTestOutput()])
    assert not outputs_agree
    assert "matched: 1 of 2" in summary
