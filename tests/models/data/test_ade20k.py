import cv2
import numpy as np

from wearable_models.data.dataset import load_dataset


def write_ade20k_sample(root, name, mask):
    directory_name = "training" if "train" in name else "validation"
    for path, pixels in (
        (root / "annotations" / directory_name / f"{name}.png", mask),
        (root / "images" / directory_name / f"{name}.jpg", np.zeros((*mask.shape, 3), np.uint8)),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), pixels)


def test_bench_masks_become_one_box_per_bench(run_cli, tmp_path):
    empty_mask = np.full((100, 200), 12, np.uint8)
    mask = empty_mask.copy()
    mask[20:28, 20:80] = mask[30:40, 20:80] = 70  # two slats of one bench
    mask[60:90, 120:180] = 70
    mask[5:8, 150:153] = 70  # too small for a box
    write_ade20k_sample(tmp_path / "in", "ADE_train_00000001", mask)
    write_ade20k_sample(tmp_path / "in", "ADE_train_00000002", empty_mask)
    write_ade20k_sample(tmp_path / "in", "ADE_val_00000001", mask)
    options = ("--keep", "bench", "--out", tmp_path / "out")
    assert run_cli("data", "convert", "ade20k-benches", tmp_path / "in", *options).status == 0
    for split in ("train", "test"):
        (sample,) = load_dataset(tmp_path / "out", split).samples
        assert sample.labels == ("bench", "bench")
        assert np.allclose(sample.boxes, [[0.1, 0.2, 0.4, 0.4], [0.6, 0.6, 0.9, 0.9]])
