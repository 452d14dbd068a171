"""Chains of recipes, shared data lists, and runs whose recipe or initial weights have changed since they started."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml
from builders import write_dataset

import wearable
from wearable_models import checkpoint
from wearable_models.recipe import DataSourceConfig, ScheduleConfig, load_recipe
from wearable_models.training.stages import plan_stages

TINY_SCHEDULE = "[schedule]\nepochs = 1\nsteps_per_epoch = 1\nbatch = 2\ncrop_sizes = [64]\ninput_size = 64\n"
DISTILLATION = "[loss]\ndistil_scores = 1\n"


@pytest.fixture
def recipe_directory(tmp_path, dataset_yaml, monkeypatch):
    """The working directory, with the chain first.toml, second.toml, third.toml."""
    monkeypatch.chdir(tmp_path)
    Path("first.toml").write_text(f"{TINY_SCHEDULE}[[data]]\npath = 'set'\ncredit = 'Rendered'\n[[data]]\npath = 'set'")
    shared_keys = "data_from = 'first.toml'\n"
    Path("second.toml").write_text(f"previous_stage = 'first.toml'\nblend_initial = 0.5\n{shared_keys}{TINY_SCHEDULE}")
    Path("third.toml").write_text(
        f"previous_stage = 'second.toml'\nteacher = 'first'\n{shared_keys}{TINY_SCHEDULE}{DISTILLATION}"
    )
    return tmp_path


def test_chain_passes_results_on_and_resumes(run_cli, recipe_directory):
    output = run_cli("train", "third.toml", "--out", "run", "--threads", 1).out
    assert "Stage 1 of 3: first." in output and output.count("Epoch 1 of 1") == 3
    arguments = yaml.safe_load(Path("run/args.yaml").read_text())
    assert arguments["weights"] == "run/stages/second/blended.safetensors"
    assert arguments["teacher"] == "run/stages/first/best.safetensors"
    expected_credits = (*checkpoint.load_detector("lowlight").training_data, "Rendered")
    assert checkpoint.load_detector("run/model.safetensors").training_data == expected_credits

    Path("run").rename("moved")
    output = run_cli("train", "third.toml", "--out", "moved", "--threads", 1, "--epochs", 2).out
    assert output.count("already finished") == 2 and "Resuming after epoch 1" in output

    shutil.rmtree("moved/stages/first")
    run_cli("train", "third.toml", "--out", "moved").assert_usage_error("did not start from", "--resume")


def test_teacher_stage_teaches_without_replacing_the_weights(recipe_directory):
    Path("teacher.toml").write_text(f"previous_stage = 'first.toml'\ndata_from = 'first.toml'\n{TINY_SCHEDULE}")
    Path("student.toml").write_text("previous_stage = 'second.toml'\nteacher_stage = 'teacher.toml'")
    stages = plan_stages("student.toml", Path("run"))
    assert [stage.name for stage in stages] == ["first", "second", "teacher", "student"]
    student = stages[-1].link_checkpoints({name: Path(f"{name}.result") for name in ("first", "second", "teacher")})
    assert (student.weights, student.teacher) == ("second.result", "teacher.result")
    stages = plan_stages("student.toml", Path("run"), has_teacher=True)
    assert [stage.name for stage in stages] == ["first", "second", "student"]


def test_leave_out_removes_a_dataset_from_every_stage(run_cli, recipe_directory, monkeypatch):
    write_dataset(recipe_directory / "other")
    Path("first.toml").write_text("[[data]]\npath = 'set'\n[[data]]\npath = 'other'")
    Path("second.toml").write_text("previous_stage = 'first.toml'\ndata_from = 'first.toml'")
    recipes = []
    monkeypatch.setattr("wearable_models.training.train._train_stage", lambda recipe, *_: recipes.append(recipe) or "a")
    assert run_cli("train", "second.toml", "--leave-out", "other/data.yaml").status == 0
    assert [recipe.data for recipe in recipes] == [(DataSourceConfig("set"),)] * 2
    run_cli("train", "second.toml", "--leave-out", "absent").assert_usage_error("No stage trains on absent")
    run_cli("train", "second.toml", "--leave-out", "set", "--leave-out", "other").assert_usage_error("no data left")


def test_run_of_a_recipe_that_has_changed_resumes_from_its_stored_recipe(run_cli, recipe_directory):
    assert run_cli("train", "first.toml", "--out", "run", "--threads", 1).status == 0
    run_cli("train", "lowlight", "--out", "run").assert_usage_error("--resume --out run")
    output = run_cli("train", "lowlight", "--out", "run", "--resume", "--epochs", 2, "--threads", 1).out
    assert "Resuming after epoch 1" in output and "Epoch 2 of 2" in output
    run_cli("train", "--out", "other", "--resume").assert_usage_error("no run to resume")


def test_branch_resumes_on_its_own_base_after_the_initial_weights_are_replaced(run_cli, recipe_directory):
    write_dataset(recipe_directory / "cones", names=["cone"])
    Path("branch.toml").write_text(f"freeze_base = true\nweights = 'base.safetensors'\n{TINY_SCHEDULE}")
    base = checkpoint.load_detector("lowlight")
    checkpoint.save_detector(base, Path("base.safetensors"))
    command = "train", "branch.toml", "--data", "cones", "--out", "run", "--threads", 1
    assert run_cli(*command).status == 0
    shutil.copy(checkpoint.resolve_checkpoint_path("thermal"), "base.safetensors")
    assert "Epoch 2 of 2" in run_cli(*command, "--epochs", 2).out
    resumed = checkpoint.load_detector("run/model.safetensors")
    assert [branch.config.classes for branch in resumed.branches] == [("cone",)]
    assert all(map(torch.equal, resumed.state_dict().values(), base.state_dict().values()))


@pytest.mark.parametrize(
    ("third_keys", "options", "expected_words"),
    [
        ("[[data]]\npath = 'absent'", (), "The stage third needs absent"),
        ("teacher = 'absent.pt'\ndata_from = 'first.toml'", (), "The stage third needs absent.pt"),
        ("data_from = 'first.toml'", ("--from-stage", "fourth"), "first, second, third"),
        ("data_from = 'third.toml'", (), "data from itself"),
    ],
)
def test_invalid_chain_is_rejected_before_any_training(run_cli, recipe_directory, third_keys, options, expected_words):
    Path("third.toml").write_text(f"previous_stage = 'second.toml'\n{third_keys}")
    run_cli("train", "third.toml", "--out", "run", *options).assert_usage_error(expected_words)
    assert not Path("run").exists()


def test_circular_chain_is_rejected(recipe_directory):
    Path("first.toml").write_text("previous_stage = 'third.toml'")
    with pytest.raises(wearable.UserError, match="two stages called third"):
        plan_stages("third.toml", Path("run"))


def test_data_from_precedes_the_recipes_own_data(recipe_directory):
    Path("more.toml").write_text("data_from = 'second.toml'\n[[data]]\npath = 'more'")
    assert load_recipe("more.toml").data == (*load_recipe("first.toml").data, DataSourceConfig("more"))


def test_own_data_skips_the_earlier_stages(run_cli, recipe_directory, monkeypatch):
    recipes = []
    monkeypatch.setattr("wearable_models.training.train._train_on_boxes", lambda recipe, _: recipes.append(recipe))
    assert run_cli("train", "thermal", "--data", "set").status == 0
    assert [(recipe.weights, recipe.previous_stage) for recipe in recipes] == [("thermal", "")]


def test_teacher_stage_starts_from_the_given_stock_weights():
    *_, teacher, _ = plan_stages("lowlight-distil", Path("run"), "stock.safetensors")
    assert (teacher.name, teacher.recipe.weights) == ("lowlight-teacher", "stock.safetensors")
    teacher, student = plan_stages("lowlight-distil", Path("run"), "stock.safetensors", "lowlight-teacher")
    assert (teacher.recipe.weights, student.recipe.weights) == ("stock.safetensors", "lowlight")
    assert not student.recipe.previous_stage


def test_weights_replace_stock_as_start_and_teacher_of_lowlight():
    stages = plan_stages("lowlight", Path("run"), "stock.safetensors")
    assert stages[0].recipe.weights == "stock.safetensors"
    assert [(stage.name, stage.recipe.teacher) for stage in stages] == [
        ("lowlight-start", ""),
        ("lowlight-finish", "stock.safetensors"),
        ("lowlight-refine", "stock.safetensors"),
        ("lowlight-cars-start", "stock.safetensors"),
        ("lowlight-cars", "stock.safetensors"),
        ("lowlight-prune", ""),
        ("lowlight-real-night", "lowlight-cars"),
        ("lowlight", "stock.safetensors"),
    ]


def test_from_stage_takes_weights_as_the_result_of_the_stage_before():
    prune, real_night, last = plan_stages("lowlight", Path("run"), "cars.safetensors", "lowlight-prune")
    assert (prune.recipe.weights, prune.recipe.previous_stage) == ("cars.safetensors", "")
    assert (real_night.recipe.teacher, last.recipe.teacher) == ("cars.safetensors", "yolov8n.pt")


@pytest.mark.parametrize("name", ["thermal", "walkway"])
def test_other_models_start_from_the_unpruned_detector(name):
    assert [stage.name for stage in plan_stages(name, Path("run"))[-3:]] == ["lowlight-cars", f"{name}-start", name]


def test_decay_epochs_stops_the_decay_early():
    assert ScheduleConfig(epochs=12, decay_epochs=16).get_learning_rate_factor(12) == 0.25
