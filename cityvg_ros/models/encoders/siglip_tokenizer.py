"""SigLIP's tokenizer, without the seconds and hundreds of megabytes that loading all of its 256,000 tokens takes.

BPE can only give tokens that are substrings of a text. So each text gets a small tokenizer of just those, which are
looked up in tables that are cached on disk.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.encoders.embedding_cache import cached_embeddings
from cityvg_ros.models.runtime import model_folder

_END = b"\n"  # follows each stored token, since numpy drops a string's last zero bytes
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]  # the tokens for characters that have none
_SPACE = "▁"  # stands for a space in tokens
_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}


class SiglipTokenizer:
    """Pads to a fixed length, which is part of the input since SigLIP pools the last position."""

    def __init__(self, name: str, length: int) -> None:
        folder, self._length = model_folder(name), length
        path, self._pad = (
            folder / "tokenizer.json",
            json.loads((folder / "tokenizer_config.json").read_text())["pad_token"],
        )
        made = cache(lambda: _tables(json.loads(path.read_bytes())))

        def table(key: str) -> Array:
            return cached_embeddings(name, [path.name, str(path.stat().st_mtime_ns), key], lambda: made()[key])

        self._settings = json.loads(table("settings").tobytes())
        if _can_be_cut(self._settings):
            self._tokens, self._ids, self._merges = table("tokens"), table("ids"), table("merges")
            self._whole = None
        else:
            self._whole = self._padded(self._settings)

    def encode(self, texts: Sequence[str]) -> Array:
        """Return (N, length) token ids."""
        tokenizer = self._whole or self._padded(self._cut_to(texts))
        return np.array([tokenizer.encode(text).ids for text in texts])

    def _cut_to(self, texts: Sequence[str]) -> dict[str, Any]:
        """Return the settings of a tokenizer with only the tokens and merges that these texts can use."""
        pieces = {*_BYTES, self._pad, *(added["content"] for added in self._settings["added_tokens"])}
        pieces.add(self._settings["model"]["unk_token"] or self._pad)
        for text in (text.replace(" ", _SPACE) for text in texts):
            pieces.update(text[at : at + size] for at in range(len(text)) for size in range(1, self._tokens.itemsize))
        keys = {piece: _key(piece) for piece in pieces if len(_key(piece)) <= self._tokens.itemsize}
        wanted = np.array([*keys.values()], self._tokens.dtype)
        rows = np.searchsorted(self._tokens, wanted).clip(max=len(self._tokens) - 1)
        is_token = self._tokens[rows] == wanted
        known = {int(self._ids[row]): piece for piece, row, is_ in zip(keys, rows, is_token, strict=True) if is_}
        merges = self._merges[:2, np.isin(self._merges, [*known]).all(0)].T.tolist()
        model = {"vocab": {piece: id_ for id_, piece in known.items()}}
        pairs = [[known[left], known[right]] for left, right in merges]
        return dict(self._settings, model=self._settings["model"] | model | {"merges": pairs})

    def _padded(self, settings: dict[str, Any]) -> Tokenizer:
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        tokenizer.enable_truncation(self._length)
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(self._pad), pad_token=self._pad, length=self._length)
        return tokenizer


def _can_be_cut(settings: dict[str, Any]) -> bool:
    """Say whether tokens are substrings of the text once its spaces are replaced, as SigLIP 2's are."""
    model, splitter = settings["model"], (settings.get("pre_tokenizer") or {}).get("type")
    has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    is_plain = settings.get("normalizer") == _SPACES and splitter in (None, "Split")
    return model.get("type") == "BPE" and is_plain and not has_affixes


def _tables(settings: dict[str, Any]) -> dict[str, Array]:
    """Split settings into the sorted tokens, their ids, (3, M) ids of each merge's parts and result, and the rest."""
    tables = {}
    if _can_be_cut(settings):
        ids = settings["model"].pop("vocab") | {added["content"]: added["id"] for added in settings["added_tokens"]}
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in settings["model"].pop("merges"))
        merges = np.array([(ids[left], ids[right], ids[left + right]) for left, right in pairs], np.int32)
        tokens = np.array([_key(token) for token in ids])
        order = tokens.argsort()
        tables = {"tokens": tokens[order], "ids": np.array([*ids.values()])[order], "merges": merges.reshape(-1, 3).T}
    return tables | {"settings": np.frombuffer(json.dumps(settings).encode(), np.uint8)}


def _key(token: str) -> bytes:
    return token.encode(errors="replace") + _END
