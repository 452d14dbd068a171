"""A detector with DINOv2 features, as a teacher."""

from pathlib import Path

import pytest
import torch
from msgspec.structs import replace

from wearable_models import checkpoint
from wearable_models.architectures.detector import build_detector, forward_raw_heads
from wearable_models.training.weight_transfer import transfer_weights

TINY_SCHEDULE = "[schedule]\nepochs = 1\nsteps_per_epoch = 2\nbatch = 2\ncrop_sizes = [64]\ninput_size = 64\n"


@pytest.fixture
def dinov2_directory(tmp_path):
    import transformers

    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=28)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "dinov2")
    return tmp_path / "dinov2"


@torch.no_grad()
def test_fusion_starts_from_the_outputs_of_the_plain_detector(dinov2_directory):
    source = checkpoint.load_detector("lowlight")
    model = build_detector(replace(source.config, dinov2=str(dinov2_directory)))
    images = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    transfer_weights(model, source, images)
    torch.testing.assert_close(
        forward_raw_heads(model.eval(), images), forward_raw_heads(source, images), atol=0.01, rtol=0
    )


def test_teacher_stage_with_dinov2_teaches_and_is_not_exported(
    run_cli, dinov2_directory, dataset_yaml, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("teacher.toml").write_text(f"{TINY_SCHEDULE}[model]\ndinov2 = '{dinov2_directory}'\n[[data]]\npath = 'set'")
    Path("student.toml").write_text(
        f"teacher_stage = 'teacher.toml'\ndata_from = 'teacher.toml'\n{TINY_SCHEDULE}[loss]\ndistil_features = 1"
    )
    result = run_cli("train", "student.toml", "--out", "run", "--threads", 1)
    assert result.status == 0, result
    assert "teacher: run/stages/teacher/best.safetensors" in Path("run/args.yaml").read_text()
    teacher = checkpoint.load_detector("run/stages/teacher/model.safetensors")
    assert all(projection.weight.any() for projection in teacher.fusion.projections.values())
    assert not checkpoint.load_detector("run/model.safetensors").config.dinov2
    result = run_cli("export", "run/stages/teacher/model.safetensors", "--out", "teacher.onnx", "--fp32")
    result.assert_usage_error("too slow for the device")
