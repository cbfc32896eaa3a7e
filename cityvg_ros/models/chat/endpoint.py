"""Calls to an OpenAI-compatible chat endpoint."""

from __future__ import annotations

import asyncio
import base64
import json
import os
import random
import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any

from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.models.chat.calls import POLL, Completion, Patience, Question

KEY_VARIABLE = "CITYVG_API_KEY"  # not OPENAI_API_KEY, which is meant for one host alone
SHORTEST_SECRET = 8  # a shorter key is a placeholder, and may well be a word of a reply
PASSING = (408, 429, 500, 502, 503, 504)  # the statuses that are worth another try
FIRST_PAUSE = 0.25  # seconds before the first retry
LONGEST_HOLD = 600.0  # seconds for which a rate limit holds calls up, at most
# OpenAI's newer models refuse the first name, whereas servers that lack the second ignore it in silence.
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
OPTIONAL = ("temperature", "seed", "response_format", *TOKEN_LIMITS)  # reasoning models and small servers refuse some


class Endpoint:
    """A thread-safe client. Calls run on one event loop, where giving up on one also closes its connection."""

    def __init__(self, url: str, model: str, max_tokens: int, retries: int = 0) -> None:
        self._url, self._model, self._max_tokens, self._retries = url, model, max_tokens, retries
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"{KEY_VARIABLE} has characters that no key has")
        self._refused: set[str] = set()  # of `OPTIONAL`
        self._held_until = 0.0  # a rate limit is on the key, so it holds up every call
        self._completions = self._client().chat.completions
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="chat-endpoint", daemon=True).start()

    def warm(self) -> None:
        """Do nothing: the SDK is loaded by now, and nothing is sent that no one asked for."""

    def answer(self, question: Question, patience: Patience) -> Completion:
        schema = question.schema
        rule = f"{question.instructions}\n\nReply with JSON alone, in this schema: {json.dumps(schema)}"
        parts = [*map(_image_part, question.jpegs), {"type": "text", "text": question.text}]
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": rule},
            {"role": "user", "content": parts if question.images else question.text},
        ]
        return self.complete(messages, schema, patience, temperature=question.temperature, seed=question.sample)

    def complete(
        self, messages: list[dict[str, Any]], schema: dict[str, Any], patience: Patience, **options: float
    ) -> Completion:
        """Send messages and wait for the reply, which a server may or may not hold to the JSON `schema`."""
        form = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
        request = {"model": self._model, "messages": messages, "response_format": form, **options}
        call = asyncio.run_coroutine_threadsafe(self._send_with_retries(request, patience), self._loop)
        try:
            while not wait([call], POLL).done:
                patience.check()
            reply = _read(call.result())
            text = self._hidden(reply.text) if len(self._key) >= SHORTEST_SECRET else reply.text
            return replace(reply, text=text, fault=reply.fault and self._explain(ModelError(reply.fault)))
        except Exception as error:
            problem = self._explain(error)
        finally:
            call.cancel()
        raise ModelError(problem)  # with no cause, which could show the key

    async def _send_with_retries(self, request: dict[str, Any], patience: Patience) -> Any:
        import openai

        failures, refused = 0, set(self._refused)
        while True:
            while (hold := self._held_until - time.monotonic()) > 0:
                if hold >= patience.seconds:
                    raise ModelError(f"HTTP 429: the rate limit lasts another {hold:.0f} s, past the deadline")
                await asyncio.sleep(hold)
            sent = {key: value for key, value in request.items() if key not in refused}
            if limit := next((name for name in TOKEN_LIMITS if name not in refused), None):
                sent[limit] = self._max_tokens
            try:
                completion = await self._completions.create(**sent)
                self._refused |= refused  # only now is it known that they were at fault
                return completion
            except openai.APIError as error:
                status = getattr(error, "status_code", None)
                blamed = error.param or error.body if status in (400, 422) else ""
                if named := {key for key in OPTIONAL if key in sent and key in str(blamed)}:
                    refused |= named
                    continue
                if failures == self._retries or status not in (*PASSING, None):
                    raise
                asked = _retry_after(error.response.headers.get("Retry-After", "")) if status else 0.0
                if status == 429:
                    self._held_until = max(self._held_until, time.monotonic() + min(asked, LONGEST_HOLD))
                pause = asked + FIRST_PAUSE * 2**failures * random.SystemRandom().uniform(0.5, 1)
                if pause >= patience.seconds:
                    raise
            failures += 1
            await asyncio.sleep(pause)

    def _client(self) -> Any:
        """Make the SDK's client with everything stated, since it fills what is not from OPENAI_* variables."""
        try:
            import openai

            key, omit = self._key or "none", openai.omit
            headers = {"Authorization": f"Bearer {key}", "OpenAI-Organization": omit, "OpenAI-Project": omit}
            return openai.AsyncOpenAI(
                base_url=self._url, api_key=key, default_headers=headers, timeout=None, max_retries=0,
                http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
            )  # fmt: skip
        except Exception as error:
            raise ModelError(f"endpoint {self._url}: the openai package cannot serve it: {one_line(error)}") from None

    def _explain(self, error: Exception) -> str:
        status = getattr(error, "status_code", None)
        problem = f"HTTP {status}: {getattr(error, 'body', '')}" if status else one_line(error.__cause__ or error)
        if status in (401, 403):  # such a reply may quote a part of the key
            problem = f"HTTP {status}: {KEY_VARIABLE} {'was refused' if self._key else 'is not set'}"
        return f"endpoint {self._url}: {' '.join(self._hidden(problem).split())[:300]}"

    def _hidden(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


def _read(completion: Any) -> Completion:
    try:
        choice = completion.choices[0]
        content, ending = choice.message.content, choice.finish_reason
    except (AttributeError, LookupError, TypeError):
        raise ModelError("the reply is no chat completion") from None
    counts = [getattr(completion.usage, key, 0) for key in ("prompt_tokens", "completion_tokens")]
    read, written = (count if isinstance(count, int) else 0 for count in counts)
    if ending == "length":
        return Completion("", read, written, "the reply was cut off at max_tokens or at the server's length limit")
    if not isinstance(content, str):
        return Completion("", read, written, f"the model gave no text: {choice.message.refusal or ending}")
    return Completion(content, read, written)


def _retry_after(header: str) -> float:
    """Parse a Retry-After number or date as seconds; 0 if it is neither."""
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0.0


def _image_part(jpeg: bytes) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()}}
