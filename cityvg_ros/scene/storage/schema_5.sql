-- What map format 5 adds: sensor data that was still queued when its mapper stopped, and what was mapped on trust.
CREATE TABLE pending (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, is_admitted INTEGER NOT NULL, npz BLOB NOT NULL);
CREATE TABLE on_trust (kind TEXT NOT NULL, first INTEGER NOT NULL, stop INTEGER);
