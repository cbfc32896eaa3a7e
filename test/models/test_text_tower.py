import pytest

from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import unit
from cityvg_ros.models.encoders.siglip_tower import TextTower
from cityvg_ros.models.runtime import load, load_weights


def test_it_agrees_with_the_tower_of_transformers():
    name, texts = Config().models.image_text, ["a photo of a red crate.", "café's t-shirt,  椅子!", "very " * 90]
    ids = load("AutoTokenizer", name)(texts, padding="max_length", truncation=True, max_length=64, return_tensors="pt")
    plain = unit(load_weights("SiglipTextModel", name).eval()(ids["input_ids"]).pooler_output.detach().numpy())
    assert ((TextTower(name, "cpu").encode(texts) * plain).sum(1) > 0.999).all()


def test_another_kind_of_model_is_refused():
    with pytest.raises(ModelError, match="not a SigLIP model"):
        TextTower(Config().models.sam, "cpu")
