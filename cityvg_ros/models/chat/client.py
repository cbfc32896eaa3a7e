"""One interface to chat models, at an endpoint or in this process."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import astuple, dataclass
from functools import cache
from itertools import islice

from pydantic import BaseModel, ValidationError

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError, ModelError, first_problem
from cityvg_ros.models.chat.calls import POLL, Patience, Question, json_in
from cityvg_ros.models.chat.constrained_decoding import LocalChat
from cityvg_ros.models.chat.endpoint import Endpoint

__all__ = ["ChatModel", "Question", "Usage", "open_chat"]

CACHED_REPLIES = 4096
RETRIES = 2

_opening = threading.Lock()


@dataclass(frozen=True)
class Usage:
    calls: int = 0  # questions put to the model; a retry is not counted
    cached: int = 0  # questions answered without it
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ChatModel:
    """Asks a chat model concurrently, and caches replies. The bound on concurrency holds over all threads."""

    def __init__(self, name: str, backend: Endpoint | LocalChat, concurrency: int, timeout: float) -> None:
        self.name, self.usage = name, Usage()
        self._backend, self._concurrency, self._timeout = backend, concurrency, timeout
        self._pool = ThreadPoolExecutor(concurrency, "chat")
        self._replies: OrderedDict[Hashable, BaseModel] = OrderedDict()
        self._lock = threading.Lock()

    def warm(self) -> None:
        """Load now what the first question would have to."""
        self._backend.warm()

    def ask_all(
        self, questions: Sequence[Question], deadline: float, cancelled: Callable[[], bool] = lambda: False
    ) -> Generator[tuple[int, BaseModel | ModelError], None, None]:
        """Yield each question's index once, as it completes, with its reply or its failure.

        `deadline` is in `time.monotonic`. Closing the iterator drops what has not started, and stops what has. A
        question is read only when its turn comes, on a worker thread, so a sequence may put off making it until then.
        """
        dropped, waiting = threading.Event(), iter(range(len(questions)))
        running: dict[Future[BaseModel | ModelError], int] = {}
        patience, each = Patience(deadline, cancelled), Patience(deadline, dropped.is_set)
        try:
            while True:
                try:
                    patience.check()
                except ModelError as error:
                    failure = error
                    break
                for index in islice(waiting, 2 * self._concurrency - len(running)):
                    running[self._pool.submit(self._outcome, questions, index, each)] = index
                if not running:
                    return
                for call in sorted(wait(running, POLL, FIRST_COMPLETED).done, key=running.__getitem__):
                    yield running.pop(call), call.result()
        finally:
            dropped.set()
        yield from ((index, call.result() if call.done() else failure) for call, index in running.items())
        yield from ((index, failure) for index in waiting)

    def _outcome(self, questions: Sequence[Question], index: int, patience: Patience) -> BaseModel | ModelError:
        try:
            patience.check()
            return self._ask(questions[index], patience)
        except CityVGError as error:
            return error if isinstance(error, ModelError) else ModelError(str(error))

    def _ask(self, question: Question, patience: Patience) -> BaseModel:
        key = (question.prompt_key, question.temperature, question.sample)
        with self._lock:
            known = self._replies.get(key)
        if type(known) is question.reply:
            self._count(Usage(cached=1))
            return self._kept(key, known)
        self._backend.warm()
        patience.check()
        self._count(Usage(calls=1))
        deadline = min(patience.deadline, time.monotonic() + self._timeout)
        completion = self._backend.answer(question, Patience(deadline, patience.cancelled))
        self._count(Usage(0, 0, completion.prompt_tokens, completion.completion_tokens))
        if completion.fault:
            raise ModelError(completion.fault)
        try:
            return self._kept(key, question.reply.model_validate(json_in(completion.text)))
        except (ModelError, ValidationError) as error:
            problem = first_problem(error)[:200] if isinstance(error, ValidationError) else error
        raise ModelError(f"the reply cannot be used: {problem}")

    def _kept(self, key: Hashable, reply: BaseModel) -> BaseModel:
        with self._lock:
            self._replies[key] = reply
            self._replies.move_to_end(key)
            if len(self._replies) > CACHED_REPLIES:
                self._replies.popitem(last=False)
        return reply.model_copy(deep=True)

    def _count(self, more: Usage) -> None:
        with self._lock:
            self.usage = Usage(*map(sum, zip(astuple(self.usage), astuple(more), strict=True)))


def open_chat(config: Config) -> ChatModel | None:
    """Return the process's one client for the configured model, or None. Local weights load on first use."""
    vlm = config.vlm
    with _opening:
        if not vlm.model:
            return None
        return _shared(vlm.url, vlm.model, vlm.max_tokens, vlm.concurrency, vlm.timeout, config.device)


@cache
def _shared(url: str, model: str, max_tokens: int, concurrency: int, timeout: float, device: str) -> ChatModel:
    if url:
        return ChatModel(model, Endpoint(url, model, max_tokens, RETRIES), concurrency, timeout)
    return ChatModel(model, LocalChat(model, device), 1, timeout)
