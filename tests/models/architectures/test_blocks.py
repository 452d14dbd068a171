"""YOLO-Thermal's blocks against the paper's equations."""

import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace

from wearable_models.architectures.blocks import SPPFCSPC, SPDConv2d, TripletAttention
from wearable_models.architectures.detector import build_detector, forward_raw_heads
from wearable_models.recipe import list_named_models


@pytest.fixture
def features():
    torch.manual_seed(0)
    return torch.randn(2, 6, 8, 12)


def test_space_to_depth_matches_equations_3_and_4(features):
    cells = SPDConv2d(6, 5, 1).space_to_depth(features)
    slices = [features[:, :, row::2, column::2] for row in range(2) for column in range(2)]
    assert cells.shape == (2, 24, 4, 6)
    assert torch.equal(cells, torch.stack(slices, 2).flatten(1, 2))


@pytest.mark.parametrize("kernel_size", [1, 3])
def test_spd_conv_matches_equation_5(features, kernel_size):
    conv = SPDConv2d(6, 5, kernel_size)
    assert torch.allclose(
        conv(features), F.conv2d(F.pixel_unshuffle(features, 2), conv.weight, padding="same"), atol=1e-5
    )


@pytest.mark.parametrize("kernel_size", [2, 3])
def test_strided_weight_conversion_is_exact(features, kernel_size):
    conv = SPDConv2d(6, 5, kernel_size)
    strided_weight = torch.randn(5, 6, 3, 3)
    conv.weight.data = conv.convert_strided_weight(strided_weight)
    assert torch.allclose(conv(features), F.conv2d(features, strided_weight, stride=2, padding=1), atol=1e-4)


def test_triplet_attention_matches_equations_1_and_2(features):
    block = TripletAttention().eval()
    for gate in block.gates:
        gate[1].weight.data.fill_(3)

    def apply_gate(gate, order):
        permuted = features.permute(order)
        z_pool = torch.stack([permuted.max(1).values, permuted.mean(1)], 1)
        return (permuted * gate(z_pool).sigmoid()).permute(order)

    orders = (0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 2, 1)
    assert torch.allclose(block(features), sum(map(apply_gate, block.gates, orders)) / 3, atol=1e-6)


def test_sppfcspc_pools_over_5_9_and_13_cells_with_a_bypass(features):
    block = SPPFCSPC(6).eval()
    inner = block.before(features)
    pyramid = torch.cat([F.max_pool2d(inner, kernel_size, 1, kernel_size // 2) for kernel_size in (1, 5, 9, 13)], 1)
    assert torch.allclose(block(features), block.cv2(torch.cat([block.after(pyramid), block.bypass(features)], 1)))


def build_twelve_class_model(name):
    return build_detector(replace(list_named_models()[name][0], classes=tuple("abcdefghijkl")))


@pytest.mark.parametrize(("name", "millions"), [("yolo-thermal-l", 42.1), ("yolo-thermal-l-v0", 39.4)])
def test_scale_l_parameter_count_matches_table_3(name, millions):
    assert sum(parameter.numel() for parameter in build_twelve_class_model(name).parameters()) / 1e6 == pytest.approx(
        millions, abs=0.1
    )


@pytest.mark.parametrize("scale", "nsmx")
def test_every_scale_runs_without_strided_convolutions(scale):
    model = build_twelve_class_model(f"yolo-thermal-{scale}").eval()
    assert {module.stride for module in model.modules() if isinstance(module, torch.nn.Conv2d)} == {(1, 1)}
    assert forward_raw_heads(model, torch.zeros(1, 3, 64, 96))[1].shape == (1, 8, 12, 12)


def test_each_row_of_table_4_adds_one_change():
    rows = [list_named_models()[f"yolo-thermal-n-v{row}"] for row in range(5)]
    enabled_changes = [
        (config.attention, config.spd_kernel == 1, config.pooling == "sppfcspc", loss == "qfl") for config, loss in rows
    ]
    assert enabled_changes == [tuple(change < row for change in range(4)) for row in range(5)]
