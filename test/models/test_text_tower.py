import subprocess
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer

from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import unit
from cityvg_ros.models.encoders.siglip_phrases import PhraseTower
from cityvg_ros.models.encoders.siglip_tokenizer import SiglipTokenizer
from cityvg_ros.models.encoders.siglip_tower import TextTower
from cityvg_ros.models.runtime import load, load_weights, model_folder
from cityvg_ros.scene.model.vocabulary import vocabulary


def test_it_agrees_with_the_tower_of_transformers():
    name, texts = Config().models.image_text, ["a photo of a red crate.", "café's t-shirt,  椅子!", "very " * 90]
    ids = load("AutoTokenizer", name)(texts, padding="max_length", truncation=True, max_length=64, return_tensors="pt")
    plain = unit(load_weights("SiglipTextModel", name).eval()(ids["input_ids"]).pooler_output.detach().numpy())
    assert ((TextTower(name, "cpu").encode(texts) * plain).sum(1) > 0.999).all()
    assert np.abs(PhraseTower(name).encode(texts) - plain).max() < 1e-5


def test_a_tokenizer_cut_to_a_text_gives_the_ids_of_the_whole_one():
    name = Config().models.image_text
    whole, cut = Tokenizer.from_file(str(model_folder(name) / "tokenizer.json")), SiglipTokenizer(name, 64)
    whole.enable_truncation(64)
    odd = ["", " " * 70, "a\0b\0", "<eos><unused3> <b>x</b>", "\n\n\tß▁İ", "🪑𓀀\U000e0001", "красный стул", "x" * 999]
    for texts in (*([text] for text in odd), vocabulary().names):
        assert cut.encode(texts).tolist() == [whole.encode(text).ids for text in texts]


def test_a_phrase_on_a_cpu_needs_no_torch():
    program = f"""import sys
from cityvg_ros.models.encoders.image_text import ImageTextModel
ImageTextModel({Config().models.image_text!r}, "cpu").embed_phrases(["red crate"])
sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_another_kind_of_model_is_refused():
    with pytest.raises(ModelError, match="not a SigLIP model"):
        TextTower(Config().models.sam, "cpu")
