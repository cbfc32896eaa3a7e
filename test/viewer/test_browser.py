"""`cityvg view` as a process, in headless Chromium."""

import io
import json
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import viser
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from cityvg_ros import pipeline
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.pipeline.edit_map import take_requests
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import MapFile

ODD = """<img src=x onerror=alert(1)> **B** {1+1} `"q"' &amp; أريكة كبيرة 会議室"""
UTM = np.array([500_000.0, 5_300_000.0, 400.0])
WIDTH, HEIGHT, LEFT, RIGHT = 1200, 640, 390, 840  # the scene lies between the panels
WAIT_MS = 60_000
expect.set_options(timeout=WAIT_MS)


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    """A shed on red ground, far from the origin."""
    path = tmp_path_factory.mktemp("yard") / "yard.cityvg"
    ground = np.mgrid[-10:10:0.25, -10:10:0.25, 0:1].reshape(3, -1).T + UTM
    with closing(MapFile(path)) as file, file.transaction() as revision:
        object_store.add_objects(file.connection, revision, [thing("shed", (0, 0, 2), (8, 8, 4))])
        point_store.add_pages(
            file.connection, point_store.pages(Points(ground, np.tile(np.uint8([200, 0, 0]), (len(ground), 1))))
        )
    return path


@pytest.fixture(scope="module")
def address(office, yard, tmp_path_factory):
    queries = tmp_path_factory.mktemp("queries") / "queries.jsonl"
    lines = [("the red chair next to the table", 1), ("the blue chair", 3), (f"the {ODD}", 0)]
    rows = [json.dumps({"scene": str(office), "query": text, "target": {"id": id_}}) for text, id_ in lines]
    queries.write_text("\n".join([*rows, "not JSON"]))
    command = [Path(sys.executable).with_name("cityvg"), "view", office, yard, "--queries", queries, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
            process.terminate()
            assert (process.wait(30), process.stdout.read()) == (0, "")
        finally:
            process.kill()


@pytest.fixture(scope="module")
def page(address):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH; `make test` installs it only as root on Debian")
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page, reached, errors = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}), [], []
        page.set_default_timeout(WAIT_MS)
        for event in ("request", "websocket"):
            page.on(event, lambda request: reached.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto(address)
        page.add_style_tag(content=".mantine-Notification-root { display: none }")  # about software rendering
        yield page
        browser.close()
    assert {urlsplit(url.removeprefix("blob:")).netloc for url in reached} - {""} == {urlsplit(address).netloc}
    assert not errors


def thing(label, center, size):
    box = Boxes.of(UTM + center, size)
    return SceneObject(0, label, box, box.bounds)


def choose(page, dropdown, option):
    page.get_by_label(dropdown).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def enter(page, field, text):
    box = page.locator(f"form:has-text('{field}') input")
    box.fill(text)
    box.press("Enter")


def until(page, condition):
    for _ in range(300):
        if condition():
            return
        page.wait_for_timeout(100)
    pytest.fail("it never came about")


def shows(page, *hues):
    """Whether the scene has pixels that are bright in just each of some sets of channels."""
    clip = {"x": LEFT, "y": 0, "width": RIGHT - LEFT, "height": HEIGHT}
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB"), int)
    channels = [np.isin([*"rgb"], [*hue]) for hue in hues]
    return all((pixels[..., on].min(-1) - pixels[..., ~on].max(-1) > 50).sum() > 30 for on in channels)


def test_a_query_from_the_file_shows_its_answer_anchor_runners_up_and_truth(page, office):
    choose(page, "Queries file", "1. the red chair next to the table")
    card = page.locator("#vg-answer")
    for text in ("Found", "Right by the queries file", "1. chair #1", "table #0", "Approach pose"):
        expect(card).to_contain_text(text)
    expect(card).to_contain_text(pipeline.ground(office, "the red chair next to the table").reasoning)
    expect(page.locator("#vg-object")).to_contain_text("chair #1")
    expect(page.locator("img[src^='blob:']")).to_have_js_property("naturalHeight", 3 * 448)
    until(page, lambda: shows(page, "g", "gb"))

    choose(page, "Queries file", "2. the blue chair")
    expect(card).to_contain_text("Wrong by the queries file: it is #3")
    until(page, lambda: shows(page, "rb"))
    enter(page, "Query", "the plant")
    for text in ("Ambiguous", "Runners-up", "2. plant"):
        expect(card).to_contain_text(text)
    page.get_by_label("Heat map").click()
    expect(page.get_by_text("chance of being of the kind “plant”")).to_be_visible()
    page.get_by_label("Heat map").click()
    expect(page.locator(".tabler-icon-share")).to_have_count(0)


def test_queries_appear_as_typed(page):
    choose(page, "Queries file", f"3. the {ODD}")
    expect(page.locator("#vg-query")).to_have_js_property("textContent", f"the {ODD}")
    enter(page, "Query", " ")
    expect(page.locator("#vg-answer")).to_contain_text("the query is empty")


def test_a_map_is_followed_and_named_while_it_is_written(page, yard):
    choose(page, "Scene", "yard.cityvg")
    expect(page.get_by_text("1 object · 6,400 points")).to_be_visible()
    until(page, lambda: shows(page, "r"))
    page.mouse.click((LEFT + RIGHT) / 2, HEIGHT / 2)
    expect(page.locator("#vg-object")).to_contain_text("shed #0")

    with closing(MapFile(yard)) as file:
        enter(page, "Name", ODD)
        until(page, lambda: take_requests(file))
        expect(page.locator("#vg-object .big")).to_have_js_property("textContent", f"{ODD} #0")
        enter(page, "Query", "the car next to the shed")
        expect(page.locator("#vg-answer")).to_contain_text("Not found")
        with file.transaction() as revision:
            object_store.add_objects(file.connection, revision, [thing("car", (7, 0, 0.7), (2, 4, 1.4))])
        expect(page.locator("#vg-answer")).to_contain_text("1. car #1")
        expect(page.locator("#vg-answer")).to_contain_text(f"{ODD} #0")
    assert not page.locator("img[src='x']").count()


def test_only_its_own_page_may_connect(address):
    served = urlsplit(address)
    assert served.hostname == "127.0.0.1"

    def open_socket(host, origin):
        own = socket.create_connection((served.hostname, served.port))
        return connect(f"ws://{host}", sock=own, origin=origin, subprotocols=[f"viser-v{viser.__version__}"])

    with open_socket(served.netloc, address) as websocket:
        assert websocket.recv(30)
    renamed = f"other.invalid:{served.port}"
    for host, origin in [
        (served.netloc, "http://127.0.0.1:1"),
        (served.netloc, "null"),
        (renamed, f"http://{renamed}"),
    ]:
        with pytest.raises(InvalidStatus, match="403"):
            open_socket(host, origin)


def test_a_taken_port_or_a_missing_map_is_one_line(cityvg, office, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = cityvg("view", office, "--port", port)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert f"port {port}: Address already in use" in refused.stderr
    missing = cityvg("view", tmp_path / "no.cityvg", "--port", 0)
    assert (missing.returncode, missing.stderr.count("\n"), "no.cityvg" in missing.stderr) == (2, 1, True)
