"""The product's own forward passes, against transformers' in float32, on every device that there is."""

import cv2
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cityvg_ros.config import Config
from cityvg_ros.geometry.arrays import unit
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.mapping.segmentation.sam_segmenter import _innermost, _overlay
from cityvg_ros.models import sam
from cityvg_ros.models.acceleration import MOST_GRAPHS, CudaGraphed
from cityvg_ros.models.encoders import int8, siglip_vision
from cityvg_ros.models.encoders import siglip_tower as towers
from cityvg_ros.models.encoders.siglip_vision import VisionTower
from cityvg_ros.models.runtime import load_weights
from cityvg_ros.models.sam import SamModel
from cityvg_ros.models.sam_networks import fused_attention
from cityvg_ros.scene.model.sensor_data import Masks
from cityvg_ros.threads import spread

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
MODELS = Config().models


@pytest.fixture(scope="module")
def plain():
    """Crops with their embeddings, and a picture with those of its patches."""
    network, color = load_weights("SiglipVisionModel", MODELS.image_text).eval(), garage_frame().color
    crops = [color[y : y + 224, x : x + 224] for y, x in ((0, 0), (100, 150), (60, 300))]
    picture, head = cv2.resize(color, (400, 272)), getattr(network, "vision_model", network).head
    with torch.no_grad():
        pixels = (torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1 for images in (crops, [picture]))
        pooled = network(next(pixels)).pooler_output
        tokens = network(next(pixels), interpolate_pos_encoding=True).last_hidden_state
        return crops, unit(pooled.numpy()), picture, unit(head(tokens.transpose(0, 1)).numpy())


@pytest.mark.parametrize(("device", "is_int8"), [("cpu", True), *((device, False) for device in DEVICES)])
def test_the_vision_tower_gives_the_embeddings_of_transformers(plain, monkeypatch, device, is_int8):
    if is_int8 and not int8.is_quick(device):
        pytest.skip("this CPU has no quick 8-bit products")
    monkeypatch.setattr(int8, "is_quick", lambda _: is_int8)
    (crops, pooled, picture, patches), tower = plain, VisionTower(MODELS.image_text, device)
    whole = [np.ones((5, 5), bool)] * len(crops)
    assert (tower.embed_crops(crops, whole) * pooled).sum(1).min() > 0.99
    assert (tower.embed_patches(picture).reshape(patches.shape) * patches).sum(1).mean() > 0.98
    corner = tower.embed_crops(crops[:1], [np.arange(25).reshape(5, 5) == 0])
    assert (corner @ pooled[0]).item() < 0.98, "a mask changes the reading"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layer", [0, 2], ids=["in windows", "global"])
def test_sams_attention_needs_no_table_of_biases(device, layer):
    attention = load_weights("SamModel", MODELS.sam).vision_encoder.layers[layer].attn.to(device)
    side = len(attention.rel_pos_h) // 2 + 1
    tokens = torch.randn(1, side, side, 768, generator=torch.Generator().manual_seed(0)).to(device) / 4
    with torch.no_grad():
        torch.testing.assert_close(fused_attention(attention, tokens), attention(tokens)[0], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_replayed_function_serves_many_threads_and_shapes(device):
    doubled = CudaGraphed(lambda values: [2 * values, values.sum(0)], device)
    arrays = [np.full((1 + i % (MOST_GRAPHS + 2), 3), i, np.float32) for i in range(40)]
    for array, (twice, sums) in zip(arrays, spread(doubled, arrays), strict=True):
        assert np.array_equal(twice, 2 * array) and np.array_equal(sums, array.sum(0))


class OffTheHost(TorchDispatchMode):
    """What a CUDA graph cannot capture. Reading a value fails by itself, since meta tensors have none."""

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        tensors = [x for x in tree_leaves((arguments, options, result)) if isinstance(x, torch.Tensor)]
        assert all(x.is_meta for x in tensors if x.ndim), operation
        return result


def test_the_replayed_networks_never_touch_the_host(monkeypatch):
    for module in (sam, siglip_vision):
        monkeypatch.setattr(module, "CudaGraphed", lambda *_: None)
    for module in (sam, towers):
        monkeypatch.setattr(module, "pick_device", str)
        monkeypatch.setattr(module, "pick_precision", lambda _: torch.bfloat16)
    tower, model = VisionTower(MODELS.image_text, "meta"), SamModel(MODELS.sam, "meta")
    with torch.device("meta"):
        crops, cover = torch.empty(4, 224, 224, 3, dtype=torch.uint8), torch.empty(4, 196)
        picture, points, size = torch.empty(272, 400, 3, dtype=torch.uint8), torch.empty(40, 2), torch.empty(9, 7, 0)
    with OffTheHost(), torch.no_grad():
        outputs = [*tower._pool(crops, cover), *tower._dense(picture[None]), *model._forward(picture, points, size)]
    assert [x.shape for x in outputs] == [(4, 768), (1, 425, 768), (120, 9, 7), (120,), (120,)]
    assert [x.dtype for x in outputs] == [torch.float32, torch.float32, torch.bool, torch.float32, torch.float32]


def test_workers_keep_to_one_core_and_leave_other_threads_theirs():
    before = torch.get_num_threads()
    assert spread(lambda _: spread(lambda _: torch.get_num_threads(), range(2)), range(8)) == [[1, 1]] * 8
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("seed", range(5))
def test_prompts_lie_innermost_and_an_overlay_keeps_every_mask(seed):
    random = np.random.default_rng(seed)
    superpixels = random.permutation(48).reshape(6, 8).repeat(7, 0).repeat(5, 1).astype(np.uint16)
    rough = Masks(superpixels, random.random((4, 48)) < 0.5)
    for mask, (u, v) in enumerate(_innermost(rough.superpixels, rough.members)):
        inward = cv2.distanceTransform(np.pad(rough[mask], 1).view(np.uint8), cv2.DIST_L1, 3)[1:-1, 1:-1]
        assert v * inward.shape[1] + u == inward.argmax()
    found = random.random((3, *superpixels.shape)) < 0.3
    both = _overlay(found, rough)
    assert {both[i].tobytes() for i in range(len(both))} == {
        m.tobytes() for m in (*found, *(rough[i] for i in range(4)))
    }
