"""SAM's official checkpoints and SAM 2, against their libraries' own predictors."""

from pathlib import Path

import numpy as np
import pytest
import torch
from stock import official_weights
from torch.nn import functional

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError
from cityvg_ros.gpu_check.fixtures import picture, write_sam2
from cityvg_ros.models.runtime import load_weights
from cityvg_ros.models.sam import _DEVIATION, _MEAN, SamModel


@pytest.fixture
def library():
    return pytest.importorskip("segment_anything", reason="the `sam` extra is not installed")


def test_an_official_checkpoint_outlines_what_it_is_pointed_at(library, tmp_path):
    torch.save(official_weights(Config().models.sam), path := tmp_path / "sam_vit_b.pth")
    image = np.full((120, 200, 3), 220, np.uint8)
    image[20:60, 130:180], image[70:110, 20:60] = (200, 30, 30), (30, 30, 200)
    found = SamModel(str(path), "cpu").masks(image, np.array([[0.78, 0.33], [0.2, 0.75]]), 200, 120)
    for box in (image[..., 0] == 200, image[..., 0] == 30):
        assert ((found & box).sum((1, 2)) / (found | box).sum((1, 2))).max() > 0.9
    assert pipeline.doctor(Config.of({"models.sam": str(path)}))[f"model {path}"].status == "ok"


def test_sam_2_gives_the_masks_of_transformers(tmp_path, monkeypatch):
    monkeypatch.setattr("cityvg_ros.models.sam.pick_precision", lambda _: torch.float32)
    write_sam2(tmp_path, True)
    image, prompts = picture(256, 128), np.array([[0.2, 0.7], [0.9, 0.1]])
    masks, predicted, _ = SamModel(str(tmp_path), "cpu").predict(image, prompts, 64, 64)
    pixels = torch.tensor((image - _MEAN) / _DEVIATION).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        plain = load_weights("Sam2Model", str(tmp_path)).eval()(
            functional.interpolate(pixels, (256, 256), mode="bilinear"),
            torch.tensor(256 * prompts).float()[None, :, None],
        )
    np.testing.assert_allclose(predicted, plain.iou_scores.flatten(), atol=1e-3)
    assert 0.01 < masks.mean() < 0.99
    assert (masks == (plain.pred_masks[0].flatten(0, 1) > 0).numpy()).mean() > 0.999


def test_a_bad_checkpoint_is_refused_by_its_cause(library, tmp_path):
    torch.save({"model": {"weight": torch.ones(1000)}}, other := tmp_path / "sam2.pt")
    torch.save({"image_encoder.pos_embed": Path("no tensor")}, objects := tmp_path / "objects.pth")
    (cut := tmp_path / "cut.pth").write_bytes(other.read_bytes()[:-100])
    absent = tmp_path / "absent.pth"
    causes = {other: "For SAM 2, give a hub name", objects: "more than tensors", cut: "damaged", absent: "No such file"}
    for path, cause in causes.items():
        with pytest.raises(ModelError, match=cause):
            SamModel(str(path), "cpu")
    for path in (cut, absent):
        with pytest.raises(ModelError, match=causes[path]):
            pipeline.download(Config.of({f"models.{x}": str(path) for x in ("image_text", "sam")}), to=tmp_path / "to")
