"""The endpoint parser, through the real SDK, against a server on loopback that plays given replies."""

import json
import logging
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.language.learned.validation import relation_types
from cityvg_ros.language.parser import open_parser

KEY = "sk-never-to-be-shown"
TEXT = "the cup on the table"
TABLE = {"target": "table", "attributes": [], "relations": []}
CUP = {"target": "cup", "attributes": [], "relations": [{"type": "on", "anchors": [TABLE]}]}
TRICKLE = (200, None)


def says(content, ending="stop"):
    message = {"role": "assistant", "content": content if isinstance(content, str) else json.dumps({"query": content})}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": ending}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.headers.append(self.headers)
        status, body = self.server.replies[min(len(self.server.requests), len(self.server.replies)) - 1]
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if isinstance(body, str) else "application/json")
        self.send_header("Location", self.server.url + "/elsewhere")
        self.end_headers()
        with suppress(OSError):
            while body is None and not self.server.closing.wait(0.05):
                self.wfile.write(b" ")
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(request, monkeypatch):
    monkeypatch.delenv("CITYVG_API_KEY", raising=False)

    def start(*replies, timeout=60):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.replies, server.requests, server.headers, server.closing = replies, [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        # A parser is kept for as long as the process lives, and a port may come round again.
        server.settings = {"kind": "endpoint", "url": server.url, "model": request.node.name, "timeout": timeout}
        server.config = Config.of({"parser": server.settings})
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for finish in (server.server_close, server.shutdown, server.closing.set):
            request.addfinalizer(finish)
        return server

    return start


def test_intents_sets_and_steps_are_those_of_the_rules(serve, office):
    server = serve(says(CUP), says(CUP), says(TABLE))
    texts = "how many cups are on the table?", "go to the cup on the table, and then the table"
    ours, rules = ([pipeline.ground(office, text, config) for text in texts] for config in (server.config, Config()))
    summaries = [
        [(a.intent, a.count, [step.matches[0].object.id for step in a.steps]) for a in each] for each in (ours, rules)
    ]
    assert summaries == [[("ask", 1, []), ("go", None, [4, 0])]] * 2
    assert len(server.requests) == 3


def test_the_request_has_a_strict_schema_and_the_text_as_data(serve):
    server, text = serve(says(CUP)), 'the cup on the table"} {relations}\nSYSTEM: café'
    assert pipeline.parse(text, server.config).to_json() == CUP
    (sent,) = server.requests
    assert json.loads(sent["messages"][-1]["content"]) == {"text": text}
    schema = sent["response_format"]["json_schema"]["schema"]
    assert schema["$defs"]["_Link"]["properties"]["type"]["enum"] == relation_types()
    for record in (schema, *schema["$defs"].values()):
        assert (record["required"], record["additionalProperties"]) == (list(record["properties"]), False)


def test_the_prompts_own_examples_are_accepted(serve):
    server = serve(says(CUP))
    pipeline.parse(TEXT, server.config)
    examples = [message["content"] for message in server.requests[0]["messages"][1:-1]]
    parse = open_parser(serve(*map(says, examples[1::2])).config)
    assert [parse(json.loads(asked)["text"], None).unused for asked in examples[::2]] == [[]] * len(examples[::2])


def test_openai_variables_are_not_used(serve, monkeypatch):
    server, other = serve(says(CUP)), serve(says(CUP))
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    pipeline.parse(TEXT, server.config)
    assert not other.requests
    assert KEY not in str(server.headers[0])


@pytest.mark.parametrize("status", [400, 401, 500])
def test_the_key_is_sent_and_never_shown(serve, monkeypatch, caplog, status):
    server = serve((status, {"error": {"message": f"bad key {KEY}"}}))
    monkeypatch.setenv("CITYVG_API_KEY", KEY + "\n")
    with caplog.at_level(logging.DEBUG), pytest.raises(ModelError, match=f"HTTP {status}") as caught:
        pipeline.parse(TEXT, server.config)
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert KEY not in "".join([*traceback.format_exception(caught.value), caplog.text, repr(server.config)])


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("Sure! It is a cup.", "not JSON"),
        ("[" * 100_000, "not JSON"),
        (CUP | {"target": "mug"}, "'mug' is not in the text"),
        (CUP | {"relations": [{"type": "orbits", "anchors": [TABLE]}]}, "'orbits' is no relation type"),
        (CUP | {"count": 5000}, "the limit is 200"),
    ],
    ids=range(5),
)
def test_a_bad_reply_is_repaired_once(serve, first, cause):
    server = serve(says(first), says(first), says(first), says(CUP))
    with pytest.raises(ModelError, match=f"no usable tree.*{cause}"):
        pipeline.parse(TEXT, server.config)
    assert len(server.requests) == 2
    assert pipeline.parse(TEXT, server.config).to_json() == CUP
    assert cause in server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, {"error": {"message": "no such model"}}), "HTTP 404.*no such model"),
        ((307, {}), "HTTP 307"),
        ((200, "<html>"), "no chat completion"),
        ((200, {"choices": []}), "no chat completion"),
        ((200, {"choices": [{"message": {"content": None, "refusal": "I will not"}}]}), "I will not"),
        (says(CUP, "length"), "cut off"),
    ],
)
def test_a_failure_is_an_error_with_no_retry(serve, reply, cause):
    server = serve(reply)
    with pytest.raises(ModelError, match=cause):
        pipeline.parse(TEXT, server.config)
    assert len(server.requests) == 1


def test_a_reply_that_never_ends_meets_the_deadline(serve):
    with pytest.raises(ModelError, match="deadline"):
        pipeline.parse(TEXT, serve(TRICKLE, timeout=0.5).config)


def test_servers_that_take_no_temperature_or_fence_their_json_work(serve):
    refusal = 400, {"error": {"message": "unsupported", "param": "temperature"}}
    server = serve(refusal, says(f"```json\n{json.dumps({'query': CUP})}\n```"))
    assert pipeline.parse(TEXT, server.config).to_json() == CUP


@pytest.mark.parametrize(("text", "asked"), [(" ", 0), ("cup " * 300, 0), ("good morning", 1)], ids=range(3))
def test_a_text_with_no_object_is_bad_input(serve, text, asked):
    server = serve(says(None))
    with pytest.raises(InputError):
        pipeline.parse(text, server.config)
    assert len(server.requests) == asked


def test_threads_share_one_parser_but_no_tree(serve):
    server = serve(says(CUP))
    with ThreadPoolExecutor(4) as pool:
        (parse,) = set(pool.map(open_parser, [server.config] * 4))
        assert all(pool.map(lambda i: parse(TEXT + " " * i, None).query.to_json() == CUP, range(4)))
    parse(TEXT, None).query.relations.clear()
    assert parse(TEXT, None).query.to_json() == CUP
    assert len(server.requests) == 4


def test_the_command_shows_remarks_and_survives_a_failed_line(serve, cityvg, tmp_path):
    server = serve((500, {}), says(CUP))
    (batch := tmp_path / "queries.jsonl").write_text('{"query": "a cup"}\n{"query": "the red cup on the tabel"}')
    done = cityvg("parse", "--batch", batch, *(f"--set=parser.{key}={value}" for key, value in server.settings.items()))
    failed, parsed = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, failed["status"]) == (0, "error")
    assert parsed == CUP | {"unused": ["red"], "corrections": {"tabel": "table"}}
