"""Image-text models other than the default: tiny ones of each architecture, against their libraries' own results."""

import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import unit
from cityvg_ros.gpu_check.fixtures import picture, write_clip, write_siglip
from cityvg_ros.models.encoders import calibration
from cityvg_ros.models.encoders.calibration import REFERENCE, TOLERANCE, calibrate, embed_tiles, statistics
from cityvg_ros.models.encoders.clip_libraries import load_clip
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.encoders.library_towers import LibraryText, TokenVision, WindowVision, library_vision
from cityvg_ros.models.encoders.siglip_tower import TextTower
from cityvg_ros.models.encoders.siglip_vision import VisionTower

VIT = {"image_size": 64, "patch_size": 16, "width": 64, "layers": 2, "head_width": 32}
TOWERS = {
    "class token": VIT,
    "timm": {"image_size": 64, "timm_model_name": "tiny_siglip", "timm_pool": "map", "timm_proj": "linear"},
    "averaged": VIT | {"pool_type": "avg"},
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
}


def tiny_siglip(global_pool="map", num_classes=0, **_):
    from timm.models import VisionTransformer

    size = {"img_size": 64, "embed_dim": 64, "depth": 2, "num_heads": 2}
    network = VisionTransformer(class_token=False, global_pool=global_pool, num_classes=num_classes, **size)
    network.default_cfg = {}
    return network


def write_model(folder, kind):
    if kind == "transformers":
        write_clip(folder, True)
        return str(folder)
    open_clip = pytest.importorskip("open_clip", reason="the `clip` extra is not installed")
    import timm

    if not timm.is_model("tiny_siglip"):
        timm.models.register_model(tiny_siglip)
    config = {"embed_dim": 48, "vision_cfg": TOWERS[kind], "text_cfg": {"width": 16, "heads": 2, "layers": 1}}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def reference(perception):
    """The default model's embeddings of the tiles and of the vocabulary."""
    return *embed_tiles(perception.model), perception.model.kinds


@pytest.mark.parametrize("kind", ["transformers", *TOWERS])
def test_the_towers_give_the_librarys_embeddings(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("cityvg_ros.models.encoders.library_towers.pick_precision", lambda _: torch.float32)
    name, state = write_model(tmp_path, kind), torch.get_rng_state()
    tower, library, image = library_vision(name, "cpu"), load_clip(name), picture(224, 224)
    assert type(tower) is (WindowVision if kind in ("averaged", "resnet") else TokenVision)
    assert torch.equal(state, torch.get_rng_state())
    texts = ["a red chair", "very " * 90]
    with torch.no_grad():
        library.network.eval()
        plain = unit(library.embed_images([Image.fromarray(image)]).numpy())[0]
        alone = unit(torch.cat([library.embed_texts([text]) for text in texts]).numpy())
    whole, corner = tower.embed_crops([image] * 2, [np.ones((5, 5), bool), np.arange(25).reshape(5, 5) == 0])
    assert whole @ plain > 0.999
    assert np.linalg.norm(corner - whole) > 1e-3, "a mask changes the reading"
    np.testing.assert_allclose(LibraryText(name, "cpu").encode(texts), alone, atol=1e-4)
    assert np.linalg.norm(alone[0] - alone[1]) > 1e-3


@pytest.mark.parametrize("kind", ["transformers", "class token", "timm", "averaged"])
def test_a_patch_shows_its_own_part_of_the_picture(kind, tmp_path):
    tower, image = library_vision(write_model(tmp_path, kind), "cpu"), picture(400, 300)
    painted = image.copy()
    painted[:100, 300:] = 255 - painted[:100, 300:]
    change = np.linalg.norm(tower.embed_patches(painted) - tower.embed_patches(image), axis=-1)
    row, column = (np.array(np.unravel_index(change.argmax(), change.shape)) + 0.5) / change.shape
    assert row < 0.4 and column > 0.7


def test_an_open_clip_model_maps_and_is_then_asked_without_its_vision_tower(garage_capture, tmp_path, own_cache):
    name = write_model(tmp_path, "class token")
    config = Config.of({"device": "cpu", "models.image_text": name})
    pipeline.map([garage_capture], tmp_path / "map", config)
    assert {thing.embedding.shape for thing in pipeline.open_scene(tmp_path / "map", config).scene.objects} == {(48,)}
    assert pipeline.ground(tmp_path / "map", "the red motorcycle", config).reasoning
    model = ImageTextModel(name, "cpu")
    model._load_vision = None
    np.testing.assert_allclose(model.embed_phrases(["chair"]), model.embed_nouns(["chair"]), atol=0.02)


def test_the_reference_is_the_default_model_and_stays_as_it_is(reference, perception):
    assert Config().models.image_text == calibration.REFERENCE_MODEL
    np.testing.assert_allclose(statistics(*reference)[2:], REFERENCE[2:], atol=TOLERANCE)
    np.testing.assert_allclose(statistics(*reference)[:2], REFERENCE[:2], atol=0.02)
    kinds = reference[2]
    assert calibrate(*reference, keeps_images=True).texts(kinds) is kinds, "as for a copy of it in a folder"
    assert np.array_equal(kinds, perception.model._own_nouns[: len(kinds)])


def test_calibration_restores_the_likelihoods_of_a_model_with_cosines_like_clips(reference):
    """One further dimension brings all embeddings closer, so that cosines with texts are high and flat."""
    crops, patches, kinds = (unit(np.pad(x, ((0, 0), (0, 1)), constant_values=0.55)) for x in reference)
    assert statistics(crops, patches, kinds).usual > REFERENCE.usual + 0.2
    shifts = calibration.Calibration.from_array(calibrate(crops, patches, kinds, keeps_images=False).to_array())
    crops, patches, kinds = shifts.crops(crops), shifts.patches(patches), shifts.texts(kinds)
    np.testing.assert_allclose(statistics(crops, patches, kinds), REFERENCE, atol=1e-3)
    assert np.abs(crops @ kinds.T - reference[0] @ reference[2].T).mean() < 0.02


def test_another_siglips_images_stay_as_older_maps_hold_them(tmp_path, own_cache):
    write_siglip(tmp_path, is_small=True)
    model, tower, image = ImageTextModel(str(tmp_path), "cpu"), VisionTower(str(tmp_path), "cpu"), picture(90, 60)
    assert np.array_equal(model.embed_patches(image), tower.embed_patches(image))
    assert model.kinds.shape[1] == tower.embed_patches(image).shape[2]
    assert not np.allclose(model.kinds, model._own_nouns[: len(model.kinds)], atol=1e-3), "its texts are calibrated"


def test_weights_in_torchs_format_load_too(tmp_path):
    name = write_model(tmp_path, "transformers")
    expected, weights = LibraryText(name, "cpu").encode(["a chair"]), tmp_path / "model.safetensors"
    torch.save(load_file(weights), tmp_path / "pytorch_model.bin")
    weights.unlink()
    assert np.allclose(LibraryText(name, "cpu").encode(["a chair"]), expected, atol=1e-5)


def test_a_missing_extra_and_another_kind_of_model_are_named(tmp_path, monkeypatch):
    name = write_model(tmp_path, "class token")
    monkeypatch.setitem(sys.modules, "open_clip", None)
    with pytest.raises(ModelError, match=r"needs open_clip, which `pip install '\.\[clip\]'` installs"):
        ImageTextModel(name, "cpu").embed_phrases(["chair"])
    finding = pipeline.doctor(Config.of({"models.image_text": name}))[f"model {name}"]
    assert (finding.status, "[clip]" in finding.detail) == ("problem", True)
    with pytest.raises(ModelError, match="is a BertModel, which is no image-text model"):
        LibraryText(Config().models.sentences, "cpu")


def test_siglip_through_transformers_agrees_with_the_fast_towers(tmp_path):
    write_siglip(tmp_path, is_small=True)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "SiglipImageProcessor"}')
    name, crop = str(tmp_path), ([picture(224, 224)], [np.ones((5, 5), bool)])
    assert (library_vision(name, "cpu").embed_crops(*crop) * VisionTower(name, "cpu").embed_crops(*crop)).sum() > 0.99
    assert (LibraryText(name, "cpu").encode(["a chair"]) * TextTower(name, "cpu").encode(["a chair"])).sum() > 0.99
