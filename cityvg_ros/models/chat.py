"""One call to an OpenAI-compatible chat endpoint."""

from __future__ import annotations

import os
import threading
import time
from concurrent.futures import Future, wait
from typing import Any

from cityvg_ros.errors import ModelError, one_line

KEY_VARIABLE = "CITYVG_API_KEY"  # not OPENAI_API_KEY, which is meant for one host alone


class Chat:
    def __init__(self, url: str, model: str) -> None:
        if not url:
            raise ModelError("no chat endpoint is configured")
        try:
            import openai  # noqa: F401  # slow, so not left to the first call
        except ImportError as error:
            raise ModelError(f"a chat endpoint needs the openai package: {one_line(error)}") from error
        self._url, self._model = url, model
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"{KEY_VARIABLE} has characters that no key has")

    def ask(self, messages: list[dict[str, Any]], schema: dict[str, Any], deadline: float) -> str:
        """The reply, which a server may or may not hold to the JSON `schema`. `deadline` is in `time.monotonic`."""
        reply: Future[str] = Future()

        def call() -> None:
            try:
                reply.set_result(self._complete(client, messages, schema))
            except Exception as error:
                reply.set_exception(error)

        # The SDK's timeout is for each read, so a server that trickles would outlast it.
        try:
            with self._client(max(deadline - time.monotonic(), 0) + 1) as client:
                threading.Thread(target=call, daemon=True).start()
                if wait([reply], deadline - time.monotonic()).done:
                    return reply.result()
                problem = "no whole reply before the deadline"
        except Exception as error:
            problem = self._explain(error)
        raise ModelError(f"endpoint {self._url}: {problem}")  # with no cause, which could show the key

    def _client(self, seconds: float) -> Any:
        """Everything is stated, since the SDK fills what is not from OPENAI_* variables."""
        import openai

        key = self._key or "none"
        headers = {"Authorization": f"Bearer {key}", "OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit}
        return openai.OpenAI(
            base_url=self._url, api_key=key, default_headers=headers, timeout=seconds, max_retries=0,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )  # fmt: skip

    def _complete(self, client: Any, messages: list[dict[str, Any]], schema: dict[str, Any]) -> str:
        import openai

        form = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
        request = {"model": self._model, "messages": messages, "response_format": form}
        try:
            completion = client.chat.completions.create(**request, temperature=0)
        except openai.BadRequestError as error:
            if error.param != "temperature":  # reasoning models take none
                raise
            completion = client.chat.completions.create(**request)
        try:
            choice = completion.choices[0]
            content, ending = choice.message.content, choice.finish_reason
        except (AttributeError, LookupError, TypeError):
            raise ModelError("the reply is no chat completion") from None
        if ending == "length":
            raise ModelError("the reply was cut off at the server's length limit")
        if not isinstance(content, str):
            raise ModelError(f"the model gave no text: {choice.message.refusal or ending}")
        return content

    def _explain(self, error: Exception) -> str:
        status = getattr(error, "status_code", None)
        if status in (401, 403):  # such a reply may quote a part of the key
            return f"HTTP {status}: {KEY_VARIABLE} {'was refused' if self._key else 'is not set'}"
        problem = f"HTTP {status}: {getattr(error, 'body', '')}" if status else one_line(error.__cause__ or error)
        return " ".join((problem.replace(self._key, "***") if self._key else problem).split())[:300]
