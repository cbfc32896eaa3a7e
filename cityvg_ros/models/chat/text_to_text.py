"""A small language model that turns one line into another: an encoder-decoder such as T5, or a causal one."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cityvg_ros.errors import ModelError
from cityvg_ros.models.runtime import load, load_weights, pick_device, pick_precision, quiet_transformers

if TYPE_CHECKING:
    import torch

MAX_TOKENS = 200  # of one output
_IGNORED = -100  # the label that the loss skips


class TextToText:
    def __init__(self, name: str, device: str) -> None:
        import torch

        self._device = pick_device(device)
        # T5 overflows in float16.
        self._dtype = torch.bfloat16 if pick_precision(self._device) == torch.bfloat16 else torch.float32
        self._causal = not load("AutoConfig", name).is_encoder_decoder
        self._network = load_weights("AutoModelForCausalLM" if self._causal else "AutoModelForSeq2SeqLM", name)
        self._network.to(self._device).eval()
        self._tokenizer = load("AutoTokenizer", name, split_special_tokens=True)
        if (end := self._tokenizer.eos_token_id) is None:
            raise ModelError(f"model {name!r} has no token that ends a text")
        self._end: int = end
        self._lock = threading.Lock()

    def freeze(self) -> TextToText:
        """Lower the precision, for a model that will only write."""
        self._network.requires_grad_(False).to(self._dtype)
        return self

    def write(self, prompts: Sequence[str], seconds: float | None = None) -> list[str | None]:
        """Decode greedily. An output that is not finished within `seconds` and `MAX_TOKENS` is None."""
        with self._lock:
            inputs = self._inputs([self._prompt(prompt) for prompt in prompts], left=self._causal)
            rows = self._network.generate(
                **inputs, max_new_tokens=MAX_TOKENS, max_time=seconds, do_sample=False, num_beams=1, use_cache=True,
                repetition_penalty=1.0, no_repeat_ngram_size=0, eos_token_id=self._end, pad_token_id=self._end,
            )[:, inputs["input_ids"].shape[1] if self._causal else 1 :].tolist()  # fmt: skip
            return [self._decode(row[: row.index(self._end)]) if self._end in row else None for row in rows]

    def train(self, batches: Iterable[Sequence[tuple[str, str]]], steps: int, rate: float | None) -> Iterator[float]:
        """Take a step for each batch of prompts and outputs, and yield its loss. The rate warms up, then falls."""
        import torch

        # Words that training never shows must stay as easy to copy as those that it does.
        for table in (self._network.get_input_embeddings(), self._network.get_output_embeddings()):
            table.requires_grad_(False)
        weights = [weight for weight in self._network.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, rate or (1e-4 if self._causal else 1e-3), (0.9, 0.98), fused=True)
        warm = max(steps // 30, 1)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min((i + 1) / warm, 1 - i / steps))
        for batch in batches:  # with dropout off: an example is seldom seen twice
            with torch.autocast(self._device.partition(":")[0], torch.bfloat16, self._dtype == torch.bfloat16):
                loss = self._loss(batch)
            if not loss.isfinite():
                raise ModelError("training diverged; lower the learning rate")
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            yield loss.item()

    def save(self, folder: Path) -> None:
        with quiet_transformers():
            self._network.save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)

    def _loss(self, batch: Sequence[tuple[str, str]]) -> torch.Tensor:
        prompts = [self._prompt(prompt) for prompt, _ in batch]
        labels = [[*self._tokenizer.encode(output, add_special_tokens=False), self._end] for _, output in batch]
        if self._causal:
            pairs = list(zip(prompts, labels, strict=True))
            prompts, labels = [p + o for p, o in pairs], [[_IGNORED] * len(p) + o for p, o in pairs]
        return self._network(**self._inputs(prompts), labels=self._padded(labels, _IGNORED), use_cache=False).loss

    def _prompt(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text + "\n" if self._causal else text))

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)).strip()

    def _inputs(self, rows: list[list[int]], left: bool = False) -> dict[str, Any]:
        mask = self._padded([[1] * len(row) for row in rows], 0, left)
        return {"input_ids": self._padded(rows, self._end, left), "attention_mask": mask}

    def _padded(self, rows: list[list[int]], filler: int, left: bool = False) -> torch.Tensor:
        import torch

        padding = [[filler] * (max(map(len, rows)) - len(row)) for row in rows]
        rows = [pad + row if left else row + pad for pad, row in zip(padding, rows, strict=True)]
        return torch.tensor(rows, device=self._device)  # (rows, longest)
