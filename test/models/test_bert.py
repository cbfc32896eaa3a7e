import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.models.encoders.bert import BertEncoder, is_plain_bert
from cityvg_ros.models.encoders.sentences import SentenceEncoder
from cityvg_ros.models.runtime import model_folder


def test_the_numpy_encoder_agrees_with_sentence_transformers():
    name, texts = Config().models.sentences, ["sit", "Heat up my LUNCH, café \ud800", "", "keep food cold", "a b"]
    assert (is_plain_bert(model_folder(name)), is_plain_bert(model_folder(Config().models.image_text))) == (True, False)
    cosines = (BertEncoder(model_folder(name)).embed(texts) * SentenceEncoder(name, "cpu").embed(texts)).sum(1)
    assert np.allclose(cosines, 1, atol=2e-3)
