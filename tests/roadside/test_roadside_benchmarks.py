import pytest


def test_latencies_match_the_paper(run_cli):
    rows = run_cli("bench", "controller", "--json", "--count", 450, "--seed", 11).json_lines
    assert [row["n"] for row in rows] == [1, 2, 3, 4, 5]
    assert [row["latency_s"] for row in rows] == pytest.approx([0.8, 1.2, 1.6, 1.9, 2.3], abs=0.15)
    for name in ("success_pct", "real_success_pct", "walking_extension_s", "visual_extension_s", "burden_extension_s"):
        assert rows[0][name] < rows[-1][name]
    assert all(row["success_pct"] <= row["real_success_pct"] for row in rows)


def test_tracking_beats_frame_counting(run_cli):
    options = "bench", "controller", "--only", "tracking", "--seed", 11
    counting, _, tracking = run_cli(*options, "--json", "--count", 200, "--interval-ms", 100).json_lines
    assert tracking["real_success_pct"] >= 99 > counting["real_success_pct"] and tracking["latency_s"] <= 1.2
    assert "with time and tracking" in run_cli(*options, "--count", 30).out


def test_controller_beats_fixed_timing_in_sumo(run_cli, tmp_path):
    pytest.importorskip("sumo", reason="needs the sumo extra")
    rows = run_cli("bench", "sumo", "--minutes", 8, "--seed", 7, "--json", "--plot", tmp_path / "sumo.png").json_lines
    fixed, _, longer, controller, _ = rows
    assert len({(row["people"], row["vehicles"]) for row in rows}) == 1
    assert (
        controller["slow_caught"] < fixed["slow_caught"] and controller["vehicle_delay_s"] < longer["vehicle_delay_s"]
    )
    assert fixed["longest_green_s"] == 14 < controller["longest_green_s"] <= 22
    assert (tmp_path / "sumo.png").read_bytes().startswith(b"\x89PNG")
