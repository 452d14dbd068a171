import re


def test_median_errors_on_kitti_are_within_limits(run_cli, shared_directory):
    output = run_cli("bench", "kitti", shared_directory / "data/kitti-tracks").out
    distance_percent, ttc_percent = re.search(r"True boxes, all: median error ([\d.]+)%.*, ([\d.]+)%", output).groups()
    assert float(distance_percent) <= 8
    assert float(ttc_percent) <= 10
