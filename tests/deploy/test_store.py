import fcntl
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wearable
from wearable.cli.deploy import render_self_test_image
from wearable.deploy import selftest, store
from wearable.deploy.selftest import SelfTestOutput, describe_mismatch
from wearable.deploy.store import MAX_HISTORY_ENTRIES, ModelStore, compute_sha256
from wearable.errors import UserError
from wearable.vision.inference.model_file import resolve_model_path


def get_active_class(directory, slot="visible"):
    return wearable.Detector(directory / f"{slot}.onnx").info.classes[0]


def install_model(directory, path):
    ModelStore(directory).install_model(
        path.name, path.read_bytes(), compute_sha256(path.read_bytes()), lambda *_: None
    )


def test_bundled_models_deploy_to_separate_slots(run_cli, street_image, tmp_path):
    for slot, name in selftest.BUNDLED_MODEL_NAMES.items():
        result = run_cli("deploy", name, tmp_path / "new directory")
        assert (result.status, result.err) == (0, "")
        assert (tmp_path / "new directory" / f"{slot}.onnx").read_bytes() == resolve_model_path(name).read_bytes()
    assert run_cli("deploy", "--status", tmp_path / "new directory").out.count("model here") == 5
    cv2.imwrite(str(tmp_path / "street.png"), street_image)
    assert (
        f"--model '{tmp_path}/new directory/visible.onnx'"
        in run_cli("deploy", "lowlight", tmp_path / "new directory").out
    )
    assert (
        "person" in run_cli("detect", tmp_path / "street.png", "--model", tmp_path / "new directory/visible.onnx").out
    )


def test_rollback_steps_through_history_to_bundled_model(run_cli, make_model, tmp_path):
    for path in (make_model("a"), make_model("heat", "thermal"), make_model("b"), make_model("b")):
        assert run_cli("deploy", path, tmp_path).status == 0
    assert run_cli("deploy", "--rollback", tmp_path).assert_usage_error("--only", "visible, thermal")
    rollback_arguments = ("deploy", "--rollback", tmp_path, "--only", "visible")
    assert "a.onnx" in run_cli(*rollback_arguments).out and get_active_class(tmp_path) == "a"
    assert "lowlight" in run_cli(*rollback_arguments).out and get_active_class(tmp_path) == "person"
    assert run_cli(*rollback_arguments).assert_usage_error("no earlier")
    assert get_active_class(tmp_path, "thermal") == "heat"


def test_manually_copied_model_is_archived(run_cli, make_model, tmp_path):
    shutil.copy(make_model("mine"), tmp_path / "visible.onnx")
    assert "did not put there" in run_cli("deploy", "--status", tmp_path).out
    run_cli("deploy", make_model("a"), tmp_path)
    run_cli("deploy", "--rollback", tmp_path)
    assert get_active_class(tmp_path) == "mine"


@pytest.mark.parametrize("argument", ["thermal", "--rollback"])
def test_foreign_file_with_the_name_of_a_slot_is_not_replaced(run_cli, tmp_path, argument):
    (tmp_path / "thermal.onnx").write_bytes(b"another program's model")
    run_cli("deploy", argument, tmp_path).assert_usage_error("thermal.onnx", "would replace")
    assert (tmp_path / "thermal.onnx").read_bytes() == b"another program's model"


def test_corrupt_active_model_is_repaired_and_never_restored(run_cli, make_model, tmp_path):
    run_cli("deploy", make_model("a"), tmp_path)
    for command in (["--rollback"], [make_model("b")]):
        (tmp_path / "visible.onnx").write_bytes(b"corrupt")
        assert run_cli("deploy", *command, tmp_path).status == 0
    run_cli("deploy", "--rollback", tmp_path)
    assert get_active_class(tmp_path) == "a"


def test_corrupt_archived_model_is_not_activated(run_cli, make_model, tmp_path):
    for label in "ab":
        install_model(tmp_path, make_model(label))
    (tmp_path / ".deployed" / f"{compute_sha256(make_model('a').read_bytes())}.onnx").write_bytes(
        make_model("c").read_bytes()
    )
    assert run_cli("deploy", "--rollback", tmp_path).assert_usage_error("damaged")
    assert get_active_class(tmp_path) == "b"


def test_history_length_is_limited(make_model, tmp_path):
    for number in range(MAX_HISTORY_ENTRIES + 3):
        install_model(tmp_path, make_model(str(number)))
    assert len(list((tmp_path / ".deployed").glob("*.onnx"))) == MAX_HISTORY_ENTRIES + 1


def test_invalid_input_changes_nothing(run_cli, make_model, tmp_path):
    directory = tmp_path / "models"
    truncated_path = tmp_path / "cut.onnx"
    install_model(directory, make_model("a"))
    truncated_path.write_bytes(make_model("b").read_bytes()[:500])
    assert run_cli("deploy", truncated_path, directory).assert_usage_error(truncated_path, "damaged")
    assert run_cli("deploy", tmp_path / "none.onnx", directory).assert_usage_error("no model")
    assert run_cli("deploy", make_model("b"), truncated_path).assert_usage_error("Cannot write", truncated_path)
    assert run_cli("deploy", make_model("b")).assert_usage_error("a model and a destination")
    assert run_cli("deploy", make_model("b"), directory, "--rollback").assert_usage_error("a model and a destination")
    assert run_cli("deploy", make_model("b"), directory, "--port", 22).assert_usage_error("user@host")
    assert run_cli("deploy", "--rollback", tmp_path / "typo", "--only", "visible").assert_usage_error("No model")
    with (directory / ".deployed/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert run_cli("deploy", make_model("b"), directory).assert_usage_error("Another deployment")
    for text, cause in (('{"format": 2}', "newer release"), ("{", "Delete it")):
        (directory / ".deployed/history.json").write_text(text)
        assert run_cli("deploy", make_model("b"), directory).assert_usage_error(cause)
    assert get_active_class(directory) == "a" and not (tmp_path / "typo").exists()


def test_checkpoint_is_exported_before_deployment(run_cli, tmp_path):
    result = run_cli("deploy", resolve_model_path("crosswalk").with_suffix(".safetensors"), tmp_path)
    assert "is crosswalk.safetensors" in result.out
    assert selftest.infer_model_slot(tmp_path / "crosswalk.onnx") == "crosswalk"


@pytest.mark.parametrize("slot", selftest.BUNDLED_MODEL_NAMES)
def test_self_test_distinguishes_real_from_blank_input(slot):
    path = resolve_model_path(selftest.BUNDLED_MODEL_NAMES[slot])
    image = render_self_test_image(slot)
    expected, blank_output = (selftest.run_self_test(path, slot, image) for image in (image, np.zeros_like(image)))
    assert describe_mismatch(expected, expected) is None
    assert describe_mismatch(expected, blank_output) and describe_mismatch(blank_output, expected)


@pytest.mark.parametrize(
    ("label", "score", "shift_px", "expected_text"),
    [("car", 0.55, 2, None), ("car", 0.3, 0, "differs by 0.30"), ("bus", 0.6, 0, "misses"), ("car", 0.6, 50, "misses")],
)
def test_only_rounding_differences_are_tolerated(label, score, shift_px, expected_text):
    mismatch = describe_mismatch(
        SelfTestOutput(("car",), (0.6,), ((0, 0, 80, 80),)),
        SelfTestOutput((label,), (score,), ((shift_px, 0, 80 + shift_px, 80),)),
    )
    if expected_text is None:
        assert mismatch is None
    else:
        assert expected_text in mismatch


class SimulatedCrashError(BaseException):
    pass


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["a", "b", "c", "rollback", "rollback"]), st.integers(0, 8)), max_size=5))
def test_interrupted_commands_are_atomic(make_model, commands):
    """The active models behave as a stack, even after an interrupted deployment."""
    labels = {compute_sha256(make_model(label).read_bytes()): label for label in "abc"}
    replace_and_sync = store.replace_and_sync
    with tempfile.TemporaryDirectory() as temporary_directory, pytest.MonkeyPatch.context() as patch:
        directory = Path(temporary_directory)
        stack = ["a", "b"]
        for label in stack:
            install_model(directory, make_model(label))
        for command, rename_count in [*commands, *[("rollback", 99)] * 2]:
            if command == "rollback" and len(stack) == 1:
                continue
            remaining_renames = iter(range(rename_count))

            def rename_or_crash(*paths, remaining_renames=remaining_renames):
                if next(remaining_renames, None) is None:
                    raise SimulatedCrashError
                replace_and_sync(*paths)

            patch.setattr(store, "replace_and_sync", rename_or_crash)
            if command == "rollback":
                expected_stack = stack[:-1]
            elif command == stack[-1]:
                expected_stack = stack
            else:
                expected_stack = [*stack, command]
            allowed_stacks = [expected_stack]
            try:
                if command == "rollback":
                    ModelStore(directory).roll_back("visible", lambda *_: None)
                else:
                    install_model(directory, make_model(command))
            except SimulatedCrashError:
                allowed_stacks.append(stack)
            active_label = labels[compute_sha256((directory / "visible.onnx").read_bytes())]
            assert active_label in [option[-1] for option in allowed_stacks]
            stack = next(option for option in allowed_stacks if option[-1] == active_label)


def test_checksum_mismatch_is_rejected(make_model, tmp_path):
    with pytest.raises(UserError, match="damaged"):
        ModelStore(tmp_path).install_model(
            "b", make_model("b").read_bytes(), compute_sha256(make_model("a").read_bytes()), lambda *_: None
        )
    assert not (tmp_path / "visible.onnx").exists()


def test_model_without_a_person_class_is_never_deployed_or_run(run_cli, make_model, passerby_video, tmp_path):
    model_path = make_model("pothole", second_label="car")
    run_cli("deploy", model_path, tmp_path, "--allow-regression").assert_usage_error("no person class")
    assert not list(tmp_path.iterdir())
    run_cli("run", "--source", passerby_video, "--model", model_path).assert_usage_error("no person class")


def test_status_lists_the_history_with_each_models_classes(run_cli, make_model, tmp_path):
    for label in ("a", "b"):
        run_cli("deploy", make_model(label), tmp_path)
    _, current_line, earlier_line = run_cli("deploy", "--status", tmp_path).out.splitlines()
    assert current_line.startswith("  Now b.onnx") and "classes b, person" in current_line
    assert earlier_line.startswith("  Earlier a.onnx") and "deployed 2" in earlier_line
