"""The retriever of a scene: with the map's adapted encoder if it has one, else with the base model."""

from __future__ import annotations

from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.models.sentences import SentenceEncoder
from cityvg_ros.retrieval.captions import documents
from cityvg_ros.retrieval.facts import gather
from cityvg_ros.retrieval.index import Index, Retriever
from cityvg_ros.scene import retrieval_store
from cityvg_ros.scene.database import is_database, snapshot
from cityvg_ros.scene.scene import Scene


def open_retriever(path: Path, scene: Scene, config: Config, earlier: Retriever | None = None) -> Retriever:
    """`scene` is as the file has it. Given an earlier one for that map, only changed captions are embedded."""
    name, captions, adaptation, weights, stored = config.models.sentences, [], None, None, None
    if path.is_file() and is_database(path):
        with snapshot(path) as connection:
            captions, adaptation = (
                retrieval_store.read_captions(connection),
                retrieval_store.read_adaptation(connection),
            )
            if adaptation and adaptation.base_model != name:
                raise ModelError(
                    f"the map's encoder is from {adaptation.base_model!r}, but models.sentences is {name!r}"
                )
            if adaptation and not (earlier and earlier.version == (scene.info.uuid, adaptation)):
                weights, stored = (retrieval_store.read_arrays(connection, group) for group in ("weights", "index"))
                if stored.keys() != {"digest", "embedding"}:
                    raise MapError(retrieval_store.DAMAGED)
    version = (scene.info.uuid, adaptation)
    is_same = earlier is not None and earlier.version == version
    index = earlier.index if earlier and is_same else Index(SentenceEncoder(name, config.device, weights), stored)
    facts = gather(scene)
    return Retriever(scene, facts, documents(scene, facts, captions), index, version)
