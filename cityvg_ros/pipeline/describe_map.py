"""What a map or an objects file holds."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from cityvg_ros.config import Config
from cityvg_ros.files import as_path
from cityvg_ros.pipeline.read_map import read_scene
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage.database import is_database, read_format, snapshot
from cityvg_ros.scene.storage.edge_store import edges_of
from cityvg_ros.scene.storage.keyframe_store import count_keyframes
from cityvg_ros.scene.storage.learned_store import read_adaptation, read_captions, read_field_info
from cityvg_ros.scene.storage.pending_store import count_pending
from cityvg_ros.scene.storage.point_store import count_points


def info(scene: str | Path, config: Config | None = None) -> dict[str, Any]:
    """Describe a map in JSON values, holding up no writer. `warnings` may trouble a query."""
    path, model = as_path(scene), (config or Config()).models.image_text
    loaded = read_scene(path)
    about, table, bounds = loaded.info, loaded.table, loaded.bounds
    warnings = loaded.caveats(used_field=True)
    if about.image_text_model not in ("", model):
        warnings.append(f"To ask it, set models.image_text={about.image_text_model}, which made its embeddings.")
    return {
        "path": str(path),
        "bytes": path.stat().st_size,
        "frame": about.frame or None,
        "crs": about.crs or None,
        "bounds": {"min": bounds[:, 0].min(0).tolist(), "max": bounds[:, 1].max(0).tolist()} if len(table) else None,
        "objects": len(table),
        "categories": dict(Counter(table.column("category")).most_common()),
        "labels": dict(Counter(table.column("label")).most_common()),
        "rooms": dict(Counter(loaded.rooms.column("label")).most_common()),
        "storeys": len({room.links.storey or 0 for room in loaded.rooms}),
        "landmarks": sorted({name for part in (table, loaded.rooms) for name in part.column("name") if name}),
        "image_text_model": about.image_text_model or None,
        **(_stored(path, loaded) if is_database(path) else {}),
        "warnings": warnings,
    }


def _stored(path: Path, scene: Scene) -> dict[str, Any]:
    with snapshot(path) as connection:
        field, adaptation = read_field_info(connection), read_adaptation(connection)
        return {
            "format": read_format(connection),
            "revision": scene.info.revision,
            "hypotheses": len(scene.hypotheses),
            "keyframes": count_keyframes(connection),
            "pending": sum(count_pending(connection).values()),
            "points": len(scene.cloud) + count_points(connection),
            "edges": len(edges_of(scene, connection)),
            "captions": len(read_captions(connection)),
            "field": field.backend if field else None,
            "adapted_encoder": adaptation.base_model if adaptation else None,
        }
