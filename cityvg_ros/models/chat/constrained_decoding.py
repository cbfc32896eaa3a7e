"""A transformers VLM in this process, whose replies fit a JSON schema because it fills in only the fields."""

from __future__ import annotations

import inspect
import json
import re
import threading
from copy import deepcopy
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.models.chat.calls import Completion, Patience, Question
from cityvg_ros.models.runtime import load, load_network, model_folder

if TYPE_CHECKING:
    import torch


MAX_CHOICES = 101
LONGEST_TEXT = 300  # characters, unless the schema says


class Writer(Protocol):
    def put(self, text: str) -> None:
        """Add given text to the reply."""

    def choose(self, options: list[str]) -> int:
        """Add one of the options, and say which."""

    def line(self, longest: int) -> str:
        """Add text up to a quote or the end of the line."""


def fill(schema: dict[str, Any], writer: Writer, definitions: dict[str, Any] | None = None, end: str = "") -> object:
    """Have the model fill in a value of a JSON schema. `end` follows the value, and tells the choice 1 from 10."""
    definitions = definitions or schema.get("$defs", {})
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if options := _options(schema):
        return options[writer.choose([f" {json.dumps(option)}{end}" for option in options])]
    if schema.get("type") == "string":
        writer.put(' "')
        text = writer.line(schema.get("maxLength", LONGEST_TEXT))
        writer.put('"' + end)
        return text
    if not schema.get("properties"):
        raise ModelError(f"a local model cannot fill in the field {schema.get('title', schema)!r}")
    record: dict[str, object] = {}
    last = list(schema["properties"])[-1]
    for name, field in schema["properties"].items():
        writer.put(f" {json.dumps(name)}:" if record else f" {{{json.dumps(name)}:")
        record[name] = fill(field, writer, definitions, "}" + end if name == last else ",")
    return record


def _options(schema: dict[str, Any]) -> list[object]:
    if schema.get("type") == "boolean":
        return [True, False]
    if schema.get("type") == "integer" and 0 <= schema.get("maximum", -1e9) - schema.get("minimum", -1e6) < MAX_CHOICES:
        return list(range(schema["minimum"], schema["maximum"] + 1))
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


LIKELIEST = 20  # tokens that a draw is made from


class LocalChat:
    """Answers one question at a time."""

    def __init__(self, name: str, device: str) -> None:
        self._name, self._device = name, device
        self._network: Any = None
        self._loading, self._problem = threading.Lock(), ""
        self._read: tuple[bytes, Any] = (b"", None)  # the last prompt, which further draws need not read again

    def warm(self) -> None:
        with self._loading:
            if self._network is None and not self._problem:
                try:
                    self._processor = load_processor(self._name)
                    self._network = load_network("AutoModelForImageTextToText", self._name, self._device)
                except ModelError as error:
                    self._problem = str(error)  # or every question would wait for the same failure
        if self._problem:
            raise ModelError(self._problem)

    def answer(self, question: Question, patience: Patience) -> Completion:
        import torch

        try:
            with torch.inference_mode():
                if self._read[0] != question.prompt_key:
                    self._read = (b"", None)
                    self._read = (question.prompt_key, self.prefill(question))
                logits, memory = self._read[1]
                length = memory.get_seq_length()
                writer = _Writer(self._network, self._processor.tokenizer, logits, deepcopy(memory), question, patience)
                return Completion(json.dumps(fill(question.schema, writer)), length, writer.written)
        except ModelError:
            raise
        except Exception as error:  # such as a GPU out of memory, or a model with no chat template
            raise ModelError(f"model {self._name!r} failed: {one_line(error)[:300]}") from error

    def prefill(self, question: Question) -> tuple[torch.Tensor, Any]:
        """Read a question. Return the logits of the reply's first token, and the network's cache."""
        network, processor = self._network, self._processor
        parts = [{"type": "image"} for _ in question.images]
        parts.append({"type": "text", "text": f"{question.instructions}\n\n{question.text}"})
        prompt = processor.apply_chat_template([{"role": "user", "content": parts}], add_generation_prompt=True)
        options: dict[str, Any] = {"images": [image.convert("RGB") for image in question.images] or None}
        if network.device.type == "cpu" and hasattr(processor.image_processor, "do_image_splitting"):
            options["do_image_splitting"] = False  # each tile takes a CPU seconds
        inputs = processor(text=prompt, return_tensors="pt", **options).to(network.device, network.dtype)
        if hasattr(network.base_model, "rope_deltas"):  # Qwen-VL keeps its last pictures' offset of positions
            network.base_model.rope_deltas = None
        output = network(**inputs, use_cache=True, logits_to_keep=1)
        return output.logits[0, -1].float().cpu(), getattr(output, _memory_keyword(network))


def load_processor(name: str) -> Any:
    """Load a model's processor for pictures and text alone.

    transformers' own loading also builds the half for videos, which needs torchvision. No build of that fits a vendor's
    torch, so it cannot be a dependency.
    """
    config = load("AutoConfig", name)
    try:
        from transformers import PROCESSOR_MAPPING

        whole = PROCESSOR_MAPPING[type(config)]
        accepted = inspect.signature(whole.__init__).parameters
        if "video_processor" not in accepted:
            return load("AutoProcessor", name)

        def check_part(self: Any, part: str, value: Any) -> Any:
            return None if part == "video_processor" else whole.check_argument_for_proper_class(self, part, value)

        stills = type(whole.__name__, (whole,), {"check_argument_for_proper_class": check_part})
        settings = whole.get_processor_dict(model_folder(name), local_files_only=True)[0]
        parts = {
            "image_processor": load("AutoImageProcessor", name),
            "tokenizer": load("AutoTokenizer", name),
            "video_processor": SimpleNamespace(num_frames=None, fps=None),
        }
        return stills(**{key: value for key, value in settings.items() if key in accepted} | parts)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"model {name!r} cannot be loaded: {one_line(error)[:300]}") from error


def _memory_keyword(network: Any) -> str:
    """Return the name of the network's cache argument, which transformers renamed during version 5."""
    return "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"


class _Writer:
    """One reply. Given text goes through the network in one pass, when the next token is needed."""

    def __init__(
        self, network: Any, tokenizer: Any, logits: torch.Tensor, memory: Any, question: Question, patience: Patience
    ) -> None:
        import torch

        self._network, self._tokenizer, self._logits = network, tokenizer, logits
        self._memory = {_memory_keyword(network): memory}
        self._temperature, self._patience = question.temperature, patience
        self._random = torch.Generator().manual_seed(question.sample)
        self._unread: list[int] = []
        self.written = 0

    def put(self, text: str) -> None:
        self._add(*self._encode(text))

    def choose(self, options: list[str]) -> int:
        spellings = dict(enumerate(map(self._encode, options)))
        while len(spellings) > 1 and all(spellings.values()):
            token = self._next(sorted({tokens[0] for tokens in spellings.values()}))
            self._add(token)
            spellings = {index: tokens[1:] for index, tokens in spellings.items() if tokens[0] == token}
        index = min(spellings, key=lambda index: len(spellings[index]))
        self._add(*spellings[index])
        return index

    def line(self, longest: int) -> str:
        tokens: list[int] = []
        text = ""
        while len(tokens) < longest:
            token = self._next()
            if token in self._tokenizer.all_special_ids:
                break
            longer, *rest = re.split(r'["\n]', self._tokenizer.decode([*tokens, token]), maxsplit=1)
            if len(longer) > longest:
                break
            text = longer
            if rest:
                break
            tokens.append(token)
            self._add(token)
            if text.endswith((".", "!", "?")) and len(text) > longest / 2:  # another sentence would be cut off
                break
        return text.strip()

    def _next(self, allowed: list[int] | None = None) -> int:
        import torch

        if allowed and len(allowed) == 1:
            return allowed[0]
        self._patience.check()
        if self._unread:
            tokens, self._unread = torch.tensor([self._unread], device=self._network.device), []
            output = self._network(input_ids=tokens, use_cache=True, logits_to_keep=1, **self._memory)
            self._logits = output.logits[0, -1].float().cpu()
        among = torch.tensor(allowed) if allowed else self._logits.topk(LIKELIEST).indices
        if not self._temperature:
            return int(among[self._logits[among].argmax()])
        chances = (self._logits[among] / self._temperature).softmax(0)
        return int(among[torch.multinomial(chances, 1, generator=self._random)])

    def _add(self, *tokens: int) -> None:
        self._unread += tokens
        self.written += len(tokens)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))
