-- What map format 5 adds: things and rooms, sensor data that was still queued when its mapper stopped, what was
-- mapped on trust, and which survey made each object.
CREATE TABLE things (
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
    floor REAL,
    source TEXT NOT NULL,
    links TEXT,
    aliases TEXT,
    members TEXT NOT NULL,
    has_ended INTEGER NOT NULL
);
CREATE TABLE resolved (revision INTEGER NOT NULL);

CREATE TABLE pending (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, is_admitted INTEGER NOT NULL, npz BLOB NOT NULL);
CREATE TABLE on_trust (kind TEXT NOT NULL, first INTEGER NOT NULL, stop INTEGER);

CREATE TABLE surveyed (id INTEGER PRIMARY KEY, survey INTEGER NOT NULL, kind TEXT NOT NULL);
