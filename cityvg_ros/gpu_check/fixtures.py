"""What the checks share: made-up pictures, and networks of the real architectures with random weights."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from cityvg_ros.geometry.arrays import Array

Run = Callable[[], dict[str, Array]]  # does a check's work once, and names its results
_SPECIAL = ("<pad>", "<eos>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
_WORDS = 256 + len(_SPECIAL)  # a token for each byte
_TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
_CHAT_TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}"
)


class UnavailableError(Exception):
    """This machine lacks something that a check needs, and the product does without it too."""


class Fixtures:
    def __init__(self, folder: Path, device: str, is_small: bool) -> None:
        self.device, self.is_small, self._folder = device, is_small, folder
        self._made: dict[str, Any] = {}

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        """Make something that both devices must share."""
        if name not in self._made:
            self._made[name] = make()
        return self._made[name]

    def model(self, write: Callable[[Path, bool], None], is_small: bool = False) -> str:
        """Return the folder of a model that one of the `write_` functions makes."""
        folder = self._folder / f"{write.__name__}-{self.is_small or is_small}"
        self.once(str(folder), lambda: write(folder, self.is_small or is_small))
        return str(folder)


def picture(width: int, height: int, seed: int = 0) -> Array:
    """Return (height, width, 3) uint8 blotches of colour."""
    coarse = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))


def write_siglip(folder: Path, is_small: bool) -> None:
    from transformers import SiglipConfig, SiglipModel

    size = _TINY if is_small else {}
    words = {"vocab_size": _WORDS, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": 1}
    _save(SiglipModel(SiglipConfig(text_config=size | words, vision_config=dict(size))), folder)


def write_clip(folder: Path, _: bool) -> None:
    """OpenAI's CLIP in transformers' format, always tiny."""
    from transformers import CLIPConfig, CLIPModel

    words = {"vocab_size": _WORDS, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": 1}
    _save(CLIPModel(CLIPConfig(text_config=_TINY | words, vision_config=dict(_TINY), projection_dim=48)), folder)
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "CLIPImageProcessor"}')
    _end_texts(folder)


def write_sam2(folder: Path, _: bool) -> None:
    """SAM 2 with Hiera-T, the smallest, at a quarter of its side."""
    from transformers import Sam2Config, Sam2Model

    backbone = {"model_type": "sam2_hiera_det_model", "image_size": [256, 256]}
    vision = {"backbone_config": backbone, "backbone_feature_sizes": [[x, x] for x in (64, 32, 16)]}
    _save(Sam2Model(Sam2Config(vision_config=vision, prompt_encoder_config={"image_size": 256})), folder)


def write_sam(folder: Path, is_small: bool) -> None:
    from transformers import SamConfig, SamModel

    vision = _TINY | {"mlp_dim": 128, "global_attn_indexes": [1], "image_size": 256}
    small = {"vision_config": vision, "prompt_encoder_config": {"image_size": 256}}
    _save(SamModel(SamConfig(**small) if is_small else SamConfig()), folder)


def write_bert(folder: Path, is_small: bool) -> None:
    from transformers import BertConfig, BertModel

    minilm = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    _save(BertModel(BertConfig(vocab_size=_WORDS, **(_TINY if is_small else minilm))), folder)


def write_t5(folder: Path, _: bool) -> None:
    from transformers import T5Config, T5ForConditionalGeneration

    size = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_layers": 2, "num_heads": 2}
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        network = T5ForConditionalGeneration(T5Config(vocab_size=_WORDS, decoder_start_token_id=0, **size))
    network.save_pretrained(folder)
    _save_tokenizer(folder)


def write_qwen(folder: Path, _: bool) -> None:
    """Qwen3-VL, always tiny: the smallest real one has two billion weights."""
    from transformers import Qwen3VLConfig, Qwen3VLForConditionalGeneration

    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    text = _TINY | {"vocab_size": _WORDS, "num_key_value_heads": 2, "head_dim": 32, "rope_parameters": rope}
    vision = {"depth": 2, "hidden_size": 64, "intermediate_size": 128, "num_heads": 2, "out_hidden_size": 64}
    markers = {"vision_start_token_id": 2, "vision_end_token_id": 3, "image_token_id": 4, "video_token_id": 5}
    config = Qwen3VLConfig(text_config=text, vision_config=vision | {"deepstack_visual_indexes": [0]}, **markers)
    _save(Qwen3VLForConditionalGeneration(config), folder)
    (folder / "chat_template.jinja").write_text(_CHAT_TEMPLATE)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "Qwen2VLImageProcessorFast", "processor_class": "Qwen3VLProcessor", "patch_size": 16,'
        ' "temporal_patch_size": 2, "merge_size": 2, "size": {"shortest_edge": 4096, "longest_edge": 65536}}'
    )


@torch.no_grad()
def _save(network: Any, folder: Path) -> None:
    """Draw weights that keep the size of what passes through, so that the outputs depend on the inputs."""
    random = torch.Generator().manual_seed(0)
    for name, weight in network.state_dict().items():
        if weight.ndim > 1 and weight.is_floating_point():
            is_table = "positional_embedding" in name or "token_embedding" in name
            weight.normal_(0, 1 if is_table else weight[0].numel() ** -0.5, generator=random)
    network.save_pretrained(folder)
    _save_tokenizer(folder)


def _end_texts(folder: Path) -> None:
    """Have the tokenizer end each text with the token at which CLIP pools."""
    from tokenizers import Tokenizer, processors

    tokenizer = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(path)


def _save_tokenizer(folder: Path) -> None:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokens = (*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()))
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(list(_SPECIAL))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>").save_pretrained(folder)
