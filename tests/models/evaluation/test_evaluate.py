import numpy as np
import pytest

from wearable.messages import Detections
from wearable.vision.inference.model_file import WEIGHTS_DIRECTORY
from wearable_models.evaluation import bootstrap, evaluate, scoring


def make_person_detections(*rows):
    """Each row is x, width, height and score."""
    boxes = np.array([(x, 0, x + width, height) for x, width, height, _ in rows], float).reshape(-1, 4)
    return Detections(boxes, np.array([row[3] for row in rows], float), ("person",) * len(rows))


GROUND_TRUTH = [
    make_person_detections((0, 100, 100, 1), (200, 40, 100, 1)),
    make_person_detections((0, 40, 100, 1), (200, 10, 30, 1)),
    make_person_detections(),
]
# An exact match, a box with an IoU of 1/3, a low-scoring match with an IoU of 0.6, and a false positive.
PREDICTIONS = [
    make_person_detections((0, 100, 100, 0.9), (220, 40, 100, 0.8)),
    make_person_detections((10, 40, 100, 0.2)),
    make_person_detections((0, 10, 20, 0.7)),
]


def test_metrics_on_a_worked_example():
    result = scoring.compute_class_metrics(GROUND_TRUTH, PREDICTIONS, ["person", "car"])
    assert list(result) == ["person"]
    precisions = result["person"].average_precisions
    matches = result["person"].matches
    assert precisions["AP50"] == pytest.approx(100 * (26 + 25 / 2) / 101)
    assert precisions["AP75"] == pytest.approx(100 * 26 / 101)
    assert (precisions["AP small"], precisions["AP large"]) == pytest.approx((0, 100))
    rates = evaluate.compute_error_rates(evaluate.apply_confidence_threshold(matches, 0.3))
    assert rates == pytest.approx({"MR": 75, "FDR": 200 / 3, "ILR": 100 / 3})
    assert evaluate.compute_best_f1_point(matches) == {"P": 50, "R": 50}


@pytest.mark.parametrize("image_weights", [(1, 1, 1), (2, 0, 1), (0, 1, 2), (1, 2, 0)])
def test_weighted_ap50_equals_pycocotools_on_repeated_images(image_weights):
    matches = scoring.compute_class_metrics(GROUND_TRUTH, PREDICTIONS, ["person"])["person"].matches
    indices = np.repeat(range(3), image_weights)
    expected = scoring.compute_ap50([GROUND_TRUTH[i] for i in indices], [PREDICTIONS[i] for i in indices], ["person"])
    assert bootstrap.WeightedAp50(matches)(np.array(image_weights)) == pytest.approx(expected["person"])


def test_ap50_interval_resamples_images_not_boxes():
    """Half the images are detected perfectly and half are missed, so AP50 is a binomial proportion of the images."""
    people = make_person_detections(*((100 * index, 40, 100, 0.9) for index in range(4)))
    metrics = scoring.compute_class_metrics([people] * 100, [people, make_person_detections()] * 50, ["person"])
    assert bootstrap.compute_ap50_interval(metrics.values(), 100) == pytest.approx([40.2, 59.8], abs=1.5)


def test_min_height_ignores_short_boxes():
    matches = scoring.compute_class_metrics(GROUND_TRUTH, PREDICTIONS, ["person"], min_height_px=50)["person"].matches
    assert sorted(match.kind for match in matches) == [
        "false_negative",
        "mislocalized",
        "true_positive",
        "true_positive",
    ]


def test_no_detections_give_zero_ap():
    result = scoring.compute_class_metrics(GROUND_TRUTH, [make_person_detections()] * 3, ["person"])["person"]
    assert result.average_precisions["AP50"] == 0
    assert evaluate.compute_error_rates(result.matches) == {"MR": 100, "FDR": 0, "ILR": 0}


@pytest.mark.parametrize("model", ["lowlight", WEIGHTS_DIRECTORY / "lowlight.safetensors"])
def test_eval_accepts_onnx_and_checkpoint(run_cli, street_dataset_yaml, tmp_path, model):
    (line,) = run_cli(
        "eval", model, "--data", street_dataset_yaml, "--split", "train", "--out", tmp_path, "--json"
    ).json_lines
    assert line["classes"]["person"]["AP50"] > 80 and line["classes"]["person"]["MR"] < 20
    lower, upper = line["classes"]["person"]["AP50 interval"]
    assert lower <= line["classes"]["person"]["AP50"] <= upper
    assert (tmp_path / "errors.png").stat().st_size


def test_resolution_sweep_covers_all_sizes(run_cli, street_dataset_yaml, tmp_path):
    result = run_cli("eval", "--data", street_dataset_yaml, "--out", tmp_path, "--sweep")
    sizes = [line.split(":")[0] for line in result.out.splitlines() if line.startswith("Size")]
    assert sizes == [f"Size {size}" for size in range(256, 1281, 32)]
    assert (tmp_path / "sweep.png").stat().st_size


def test_unusable_dataset_is_rejected(run_cli, dataset_yaml):
    assert run_cli("eval", "--data", dataset_yaml, "--split", "test").assert_usage_error("no 'test' entry")
    dataset_yaml.write_text(dataset_yaml.read_text().replace("person", "Fußgänger"), encoding="utf-8")
    assert run_cli("eval", "--data", dataset_yaml).assert_usage_error("no box of the model's classes")


def test_confusion_matrix_matches_across_classes():
    car = Detections(np.array([[200.0, 0, 240, 100]]), np.array([0.9]), ("car",))
    confusions = scoring.compute_confusion_matrix(GROUND_TRUTH, [car, *PREDICTIONS[1:]], ["person"], min_score=0.1)
    assert confusions == {
        "person": {"car": 1, "person": 1, scoring.BACKGROUND: 2},
        scoring.BACKGROUND: {"person": 1},
    }


def test_progress_is_printed_and_stays_out_of_json(run_cli, street_dataset_yaml, tmp_path, monkeypatch):
    monkeypatch.setattr("wearable_models.progress.REPORT_INTERVAL_S", 0)
    result = run_cli("eval", "--data", street_dataset_yaml, "--out", tmp_path, "--imgsz", 320, "--json")
    assert "Scoring images: 1 of" in result.err and len(result.json_lines) == 1
