"""What goes into one call to a chat model, and what comes out, whichever the back end."""

from __future__ import annotations

import hashlib
import io
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from PIL import Image

from cityvg_ros.errors import ModelError

if TYPE_CHECKING:
    from pydantic import BaseModel

POLL = 0.02  # seconds between looks at a deadline and its cancellation


@dataclass(frozen=True, eq=False)
class Question:
    instructions: str
    data: dict[str, Any]  # sent as JSON, so that a user's text stays data
    reply: type[BaseModel]  # a local model can fill in objects, texts, choices, booleans and bounded integers
    images: tuple[Image.Image, ...] = ()
    temperature: float = 0
    sample: int = 0  # tells apart draws of one question, in the cache and as a seed

    @property
    def text(self) -> str:
        """The data as JSON. Angle brackets are escaped, or a tokenizer would read `<image>` as its own marker."""
        text = json.dumps(self.data, ensure_ascii=False).encode(errors="replace").decode()
        return text.replace("<", "\\u003c").replace(">", "\\u003e")

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The reply's JSON schema in the strict form: every field is required, and there are no others."""
        schema = self.reply.model_json_schema()
        for record in (schema, *schema.get("$defs", {}).values()):
            if "properties" in record:
                record |= {"required": list(record["properties"]), "additionalProperties": False}
        return schema

    @cached_property
    def jpegs(self) -> list[bytes]:
        files = [io.BytesIO() for _ in self.images]
        for image, file in zip(self.images, files, strict=True):
            image.convert("RGB").save(file, "JPEG", quality=85)
        return [file.getvalue() for file in files]

    @cached_property
    def prompt_key(self) -> bytes:
        """A digest that is the same for all draws of one question."""
        return hashlib.sha256(
            b"".join([repr((self.instructions, self.text, self.schema)).encode(), *self.jpegs])
        ).digest()


@dataclass(frozen=True)
class Completion:
    text: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    fault: str = ""  # why the text is no reply, though its tokens were spent


@dataclass(frozen=True)
class Patience:
    """How long a caller waits."""

    deadline: float  # in `time.monotonic`
    cancelled: Callable[[], bool] = lambda: False

    @property
    def seconds(self) -> float:
        return self.deadline - time.monotonic()

    def check(self) -> None:
        if self.cancelled():
            raise ModelError("the call was cancelled")
        if self.seconds <= 0:
            raise ModelError("no whole reply before the deadline")


def json_in(reply: str) -> object:
    """Parse a reply as JSON, without the code fence that a model may add if the server ignores the schema."""
    try:
        return json.loads(re.sub(r"\A```(json)?|```\Z", "", reply.strip()))
    except (ValueError, RecursionError) as error:
        raise ModelError("it is not JSON" if reply.strip() else "it is empty") from error
