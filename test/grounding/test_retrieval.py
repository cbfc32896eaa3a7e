"""The real sentence encoder runs here, on the generated town. A scripted server stands in for a capable VLM."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.geometry.arrays import unit
from cityvg_ros.grounding.retrieval import clustering
from cityvg_ros.grounding.retrieval.captions import basis, documents, headings
from cityvg_ros.grounding.retrieval.facts import gather
from cityvg_ros.grounding.retrieval.fine_tuning import TripletSampler
from cityvg_ros.grounding.retrieval.index import SHARES, open_retriever
from cityvg_ros.io.datasets.demo_scenes import Town
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage.database import snapshot
from cityvg_ros.scene.storage.learned_store import Caption, read_adaptation, read_captions

QUICK = {"device": "cpu", "adapt.epochs": 2, "adapt.batch_size": 12}
TOWN = Scene(Town(seed=4).objects)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        (key,) = request["response_format"]["json_schema"]["schema"]["properties"]
        self.server.asked.append(key)
        reply = {"label": "thing with a zebra pattern", "caption": "It is\nstriped", "score": 9}[key]
        message = {"role": "assistant", "content": json.dumps({key: reply}) if self.server.works else "no"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(request):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.works = [], True
        server.settings = {"vlm.url": f"http://127.0.0.1:{server.server_port}/v1", "vlm.model": request.node.name}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def mapped(objects, path):
    listed = [thing.to_json() | {"color": thing.color} for thing in objects]
    path.with_suffix(".json").write_text(json.dumps({"objects": listed}))
    pipeline.map([path.with_suffix(".json")], path)
    return path


@pytest.fixture
def town(tmp_path):
    return mapped(TOWN.objects, tmp_path / "town")


@pytest.fixture(scope="module")
def adapted(tmp_path_factory, cityvg):
    path = mapped(TOWN.objects, tmp_path_factory.mktemp("adapted") / "town")
    done = cityvg("adapt", path, *(f"--set={key}={value}" for key, value in QUICK.items()))
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("is adopted.\n")
    return path


def adaptation(path):
    with snapshot(path) as connection:
        return read_adaptation(connection)


def test_captions_say_what_was_measured(office):
    texts = documents(TOWN, gather(TOWN))
    assert texts[2].startswith("Alder Clinic, the gray building")
    assert "third from the left and seventh from the right in the row of nine, south" in texts[5]
    assert "of Alder Clinic, in a gray parking lot, between a " in texts[5]
    room = pipeline.open_scene(office).scene
    assert documents(room, gather(room))[4].startswith("the white cup near Fire Exit B, on a dark brown table")
    assert gather(Scene([])) == {}


def test_a_vlms_caption_counts_only_while_its_objects_are_as_they_were():
    caption = Caption(5, 2, basis(TOWN, 5, 2), "It has a roof rack.")
    assert documents(TOWN, gather(TOWN), [caption])[5].endswith(". It has a roof rack.")
    renamed = Scene([replace(thing, name="Elm Hall") if thing.id == 2 else thing for thing in TOWN.objects])
    assert "rack" not in documents(renamed, gather(renamed), [caption])[5]


@pytest.mark.parametrize("seed", range(3))
def test_clusters_keep_to_the_gate_and_pairs_to_the_clusters(seed):
    scene = Scene(Town(seed, blocks=2).objects)
    facts = gather(scene)
    score, texts = clustering.FactScorer(facts), documents(scene, facts)
    clusters = clustering.graph_clusters(facts, score, 7)
    assert sorted(row for cluster in clusters for row in cluster) == [*facts]
    assert 4 < len(clusters) < len(facts)
    assert all((score(anchor, rest) >= 7).all() for anchor, *rest in clusters)
    assert len(clustering.graph_clusters(facts, score, 0)) == 4, "one for each landmark, whatever is nearest to them"
    cluster_of = {texts[row]: number for number, cluster in enumerate(clusters) for row in cluster}
    triplets = TripletSampler(facts, texts, clusters, seed).batch(16)
    assert len(triplets) > 8
    assert all(cluster_of[positive] != cluster_of[negative] for _, positive, negative in triplets)


def test_the_adapted_encoder_travels_with_the_map_and_agrees_with_its_index(adapted, town, tmp_path):
    copy = Path(shutil.copy(adapted, tmp_path / "copy"))
    retriever, base = (open_retriever(path, load_scene(path), Config(device="cpu")) for path in (copy, town))
    texts = [retriever.caption(5), *headings(gather(TOWN)[5])]
    assert np.allclose(unit(SHARES @ retriever.index.encoder.embed(texts)), retriever.embeddings[5], atol=0.01)
    assert retriever.embeddings[5] @ base.embeddings[5] < 0.98
    assert retriever.top("the pond", 1)[0][0] == 1
    assert open_retriever(copy, load_scene(copy), Config(device="cpu"), retriever).index is retriever.index
    assert open_retriever(copy, load_scene(copy), Config(device="cpu"), base).index is not base.index
    with pytest.raises(ModelError, match="sentences is 'other'"):
        open_retriever(copy, load_scene(copy), Config.of({"models.sentences": "other"}))
    with closing(sqlite3.connect(copy)) as connection, connection:
        connection.execute("DELETE FROM retrieval_arrays")
    with pytest.raises(MapError, match="damaged"):
        open_retriever(copy, load_scene(copy), Config())


@pytest.mark.parametrize("settings", [{"adapt.loss": "triplet"}, {"adapt.clustering": "kmeans"}])
def test_an_encoder_that_retrieves_worse_is_not_adopted(adapted, tmp_path, settings):
    copy = Path(shutil.copy(adapted, tmp_path / "copy"))
    summary = pipeline.adapt(copy, Config.of(QUICK | settings | {"adapt.learning_rate": 0.05, "adapt.epochs": 1}))
    assert summary.after < summary.before
    assert not summary.adopted
    assert adaptation(copy) == adaptation(adapted)


def test_a_vlm_labels_captions_and_scores_once(tmp_path, server):
    path, config = mapped(TOWN.objects[:8], tmp_path / "map"), Config.of(QUICK | server.settings | {"adapt.epochs": 1})
    summary = pipeline.adapt(path, config)
    assert (summary.captions, summary.failures) == (8 + 7, 0)
    assert summary.scores == server.asked.count("score") > 0
    assert summary.clusters == 2, "all that are around the landmark score 9, and it is around something else"
    assert open_retriever(path, load_scene(path), config).caption(5).endswith("zebra pattern. It is striped.")
    assert load_scene(path).objects[5].label == "car"
    assert pipeline.adapt(path, config).captions == 0


def test_a_vlm_that_fails_is_counted_and_nothing_of_it_is_stored(tmp_path, server):
    path, server.works = mapped(TOWN.objects[:8], tmp_path / "map"), False
    summary = pipeline.adapt(path, Config.of(QUICK | server.settings | {"adapt.epochs": 1}))
    assert (summary.captions, summary.scores) == (0, 0)
    assert summary.failures >= 15
    assert "no" not in open_retriever(path, load_scene(path), Config()).caption(5).split()


def test_what_cannot_be_adapted_says_so(office, tmp_path):
    for path, cause in ((office, "not a map"), (mapped(TOWN.objects[:2], tmp_path / "few"), "has 2 objects")):
        with pytest.raises(pipeline.CityVGError, match=cause):
            pipeline.adapt(path)


def test_the_papers_settings_load():
    config = Config.load(Path(__file__).parents[2] / "config" / "paper.yaml")
    assert (config.adapt.loss, config.adapt.epochs, config.adapt.learning_rate) == ("triplet", 50, 2e-5)


def test_the_live_system_captions_in_the_background_and_adapts_on_request(tmp_path, server):
    pytest.importorskip("cityvg_ros.action", reason="needs ROS 2, which `make setup` installs on x86_64 Linux")
    from action_msgs.msg import GoalStatus
    from rclpy.action import ActionClient

    from cityvg_ros.action import Adapt
    from cityvg_ros.nodes.harness import Harness

    path, stages = mapped(TOWN.objects[:12], tmp_path / "map"), []
    with closing(Harness()) as ros:
        ros.start("mapper", QUICK | server.settings | {"map": path, "adapt.clustering": "kmeans"})
        ros.start("grounder", {"device": "cpu", "method": "cityvg"})
        ros.wait(lambda: ros.diagnostics.get("mapper", {}).get("captions") == "23", "the captions")
        with snapshot(path) as connection:
            assert len(read_captions(connection)) == 23
        revision = load_scene(path).info.revision
        ros.wait(lambda: int(ros.diagnostics.get("grounder", {}).get("revision", 0)) >= revision, "the captions")
        before = ros.ask("the pond", max_results=4).result.grounding
        client = ActionClient(ros.node, Adapt, "adapt")
        ros.wait(client.server_is_ready, "the adapt action")

        cancelled = ros.finish(client.send_goal_async(Adapt.Goal()))
        assert not ros.finish(client.send_goal_async(Adapt.Goal())).accepted
        ros.finish(cancelled.cancel_goal_async())
        assert ros.finish(cancelled.get_result_async()).status == GoalStatus.STATUS_CANCELED
        assert adaptation(path) is None

        goal = ros.finish(client.send_goal_async(Adapt.Goal(), lambda message: stages.append(message.feedback.stage)))
        ros.wait((outcome := goal.get_result_async()).done, "the adaptation")
        assert (outcome.result().status, outcome.result().result.adopted) == (GoalStatus.STATUS_SUCCEEDED, True)
        assert "Fine-tuning" in stages
        ros.wait(lambda: int(ros.diagnostics["grounder"]["revision"]) >= adaptation(path).number, "the new encoder")
        after = ros.ask("the pond", max_results=4).result.grounding
        assert after.objects[0].label == "lake"
        assert [o.confidence for o in after.objects] != [o.confidence for o in before.objects]
        client.destroy()
