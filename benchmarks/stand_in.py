"""A chat endpoint on loopback that answers as it is told to, for the benchmarks and tests of reasoning."""

import base64
import json
import select
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from uuid import uuid4

from cityvg_ros.grounding.vlm.vlm_judge import VerdictReply
from cityvg_ros.models.chat.client import Question
from cityvg_ros.pipeline import draw_objects

HANG = None  # in place of a reply: say nothing until the client hangs up


def says(content, ending="stop", **message):
    content = json.dumps(content) if isinstance(content, dict) else content
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "finish_reason": ending}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}, {}


def judges(category="yes", appearance="yes", spatial="yes", verdict=None):
    words = {"category": category, "appearance": appearance, "spatial": spatial}
    follows = next(word for word in ("no", "unsure", "yes") if word in words.values())
    return says(words | {f"{stage}_seen": "a thing" for stage in words} | {"verdict": verdict or follows})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if select.select([self.connection], [], [], 120 if reply is HANG else self.server.delay)[0] or reply is HANG:
            self.server.hang_ups.release()
            return
        status, body, headers = reply
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, respond, delay=0.0):
        """`respond` takes a request, and returns a status, a body and headers."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond, self.delay, self.requests, self.hang_ups = respond, delay, [], threading.Semaphore(0)
        # A chat model and its cache last as long as the process, and a port may come round again.
        self.settings = {"vlm.url": f"http://127.0.0.1:{self.server_port}/v1", "vlm.model": f"m{uuid4().hex}"}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@contextmanager
def recognising():
    """Yields a function that tells from a request's picture alone which object it is about."""
    drawn, draw = {}, draw_objects.view_stacks

    def noted(path, scene, ids):
        stacks = draw(path, scene, ids)
        drawn[Question("", {}, VerdictReply, tuple(stacks)).jpegs[0]] = next(
            o for o in scene.searchable().objects if o.id == ids[0]
        )
        return stacks

    def subject(request):
        return drawn[base64.b64decode(request["messages"][-1]["content"][0]["image_url"]["url"].partition(",")[2])]

    with patch.object(draw_objects, "view_stacks", noted):
        yield subject
