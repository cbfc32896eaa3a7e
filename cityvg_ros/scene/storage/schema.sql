-- Map format 1. Arrays are little-endian and row-major; docs/files.md describes each column.
CREATE TABLE info (
    uuid TEXT NOT NULL,
    revision INTEGER NOT NULL,
    frame TEXT NOT NULL,
    crs TEXT NOT NULL,
    image_text_model TEXT NOT NULL,
    next_id INTEGER NOT NULL
);

CREATE TABLE objects (
    id INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL,
    tile INTEGER NOT NULL,
    label TEXT NOT NULL,
    name TEXT NOT NULL,
    category TEXT NOT NULL,
    score REAL NOT NULL,
    last_seen_ns INTEGER NOT NULL,
    geometry BLOB NOT NULL,
    color BLOB,
    embedding BLOB,
    floor REAL
);
CREATE INDEX objects_by_revision ON objects (revision);
CREATE INDEX objects_by_tile ON objects (tile);

CREATE TABLE removed (id INTEGER PRIMARY KEY, revision INTEGER NOT NULL, merged_into INTEGER);
CREATE INDEX removed_by_revision ON removed (revision);

CREATE TABLE keyframes (
    id INTEGER PRIMARY KEY,
    tile INTEGER NOT NULL,
    stamp_ns INTEGER NOT NULL,
    sensor TEXT NOT NULL,
    segmenter TEXT NOT NULL,
    world_from_camera BLOB NOT NULL,
    floor_drop REAL,
    cells BLOB NOT NULL,
    camera TEXT NOT NULL,
    mask_count INTEGER NOT NULL,
    members BLOB NOT NULL,
    atoms BLOB NOT NULL,
    surface BLOB NOT NULL,
    color BLOB NOT NULL,
    depth BLOB NOT NULL
);

CREATE TABLE hypotheses (id INTEGER PRIMARY KEY, misses INTEGER NOT NULL, witnesses TEXT NOT NULL);

CREATE TABLE observations (
    keyframe INTEGER NOT NULL,
    mask INTEGER NOT NULL,
    hypothesis INTEGER NOT NULL,
    quality REAL NOT NULL,
    color BLOB NOT NULL,
    embedding BLOB NOT NULL,
    close_up BLOB,
    PRIMARY KEY (keyframe, mask)
);
CREATE INDEX observations_by_hypothesis ON observations (hypothesis);

CREATE TABLE cloud (
    revision INTEGER NOT NULL,
    keyframe INTEGER,
    tile INTEGER NOT NULL,
    origin BLOB NOT NULL,
    offsets BLOB NOT NULL,
    colors BLOB NOT NULL
);
CREATE INDEX cloud_by_revision ON cloud (revision);
