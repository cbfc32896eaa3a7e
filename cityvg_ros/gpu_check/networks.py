"""The checks of the pretrained networks' code. Each loads a network on a device, and returns the work to compare."""

from __future__ import annotations

import json
import math
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.gpu_check.fixtures import (
    Fixtures,
    Run,
    picture,
    write_bert,
    write_clip,
    write_qwen,
    write_sam,
    write_sam2,
    write_siglip,
    write_t5,
)
from cityvg_ros.models.acceleration import MOST_GRAPHS
from cityvg_ros.models.chat.calls import Patience, Question
from cityvg_ros.models.chat.constrained_decoding import LocalChat
from cityvg_ros.models.chat.text_to_text import TextToText
from cityvg_ros.models.encoders.library_towers import LibraryText, library_vision
from cityvg_ros.models.encoders.sentences import SentenceEncoder
from cityvg_ros.models.encoders.siglip_tower import TextTower
from cityvg_ros.models.encoders.siglip_vision import VisionTower
from cityvg_ros.models.sam import SamModel
from cityvg_ros.threads import spread

PHRASES = ("a red chair", "the lamp on the desk", "kitchen sink", "a van by the gate")


def crops(bench: Fixtures, device: str) -> Run:
    """Embed six close-ups, which a GPU pads to eight."""
    tower, images = VisionTower(bench.model(write_siglip), device), [picture(90, 120, seed) for seed in range(6)]
    return lambda: {"embeddings": tower.embed_crops(images, [image[..., 0] > 100 for image in images])}


def patches(bench: Fixtures, device: str) -> Run:
    """Embed the patches of one frame."""
    tower, image = VisionTower(bench.model(write_siglip), device), picture(640, 480)
    return lambda: {"embeddings": tower.embed_patches(image)}


def shapes(bench: Fixtures, device: str) -> Run:
    """Embed more sizes of picture than there are graphs, from several threads, with freed memory handed back."""
    tower = VisionTower(bench.model(write_siglip, is_small=True), device)
    images = [picture(200 + 90 * (i % (MOST_GRAPHS + 2)), 400, i) for i in range(2 * (MOST_GRAPHS + 2))]

    def run() -> dict[str, Array]:
        torch.cuda.empty_cache()
        return {f"picture {i}": found for i, found in enumerate(spread(tower.embed_patches, images))}

    return run


def text(bench: Fixtures, device: str) -> Run:
    tower = TextTower(bench.model(write_siglip), device)
    return lambda: {"embeddings": tower.encode(PHRASES)}


def clip(bench: Fixtures, device: str) -> Run:
    """Embed close-ups, patches and phrases with a model that its library runs."""
    name, image = bench.model(write_clip), picture(640, 480)
    vision, words = library_vision(name, device), LibraryText(name, device)
    return lambda: {
        "crops": vision.embed_crops([image], [image[..., 0] > 100]),
        "patches": vision.embed_patches(image),
        "phrases": words.encode(PHRASES),
    }


def sam(bench: Fixtures, device: str) -> Run:
    return _segmenting(SamModel(bench.model(write_sam), device))


def sam2(bench: Fixtures, device: str) -> Run:
    return _segmenting(SamModel(bench.model(write_sam2), device))


def _segmenting(model: SamModel) -> Run:
    """Random weights give masks whose edges are everywhere, so their areas are compared and not their pixels."""
    image, prompts = picture(640, 480), np.random.default_rng(0).uniform(size=(8, 2))

    def run() -> dict[str, Array]:
        masks, predicted, _ = model.predict(image, prompts, 256, 192)
        return {"areas": masks.reshape(-1, 4, 48, 4, 64).mean((2, 4)), "predicted IoU": predicted}

    return run


def sentences(bench: Fixtures, device: str) -> Run:
    """Embed sentences, and take a gradient as `cityvg adapt` does."""
    import sentence_transformers  # noqa: F401  # without it the check is skipped

    encoder = SentenceEncoder(bench.model(write_bert), device)

    def run() -> dict[str, Array]:
        embeddings = encoder.embed(PHRASES)
        with encoder.autocast():
            loss = encoder.network(encoder.inputs(PHRASES))["sentence_embedding"][:, 0].float().sum()
        weight = next(weight for name, weight in encoder.network.named_parameters() if "value.weight" in name)
        return {"embeddings": embeddings, "gradient": torch.autograd.grad(loss, weight)[0].float().cpu().numpy()}

    return run


def parser(bench: Fixtures, device: str) -> Run:
    """Train a T5 for three steps as `cityvg train-parser` does, and let it write."""
    folder = bench.model(write_t5)

    def run() -> dict[str, Array]:
        model = TextToText(folder, device)
        losses = list(model.train([list(zip(PHRASES, reversed(PHRASES), strict=True))] * 3, 3, None))
        model.freeze().write(PHRASES, seconds=0.1)
        return {"losses": np.array(losses)}

    return run


def vlm(bench: Fixtures, device: str) -> Run:
    """Ask a local VLM about a picture."""
    chat = LocalChat(bench.model(write_qwen), device)
    schema = {"type": "object", "properties": {"is_red": {"type": "boolean"}}}
    reply: Any = SimpleNamespace(model_json_schema=lambda: deepcopy(schema))
    question = Question("Is it red?", {}, reply, (Image.fromarray(picture(96, 64)),))
    chat.warm()

    def run() -> dict[str, Array]:
        json.loads(chat.answer(question, Patience(math.inf)).text)
        with torch.inference_mode():
            return {"logits": chat.prefill(question)[0].numpy()}

    return run
