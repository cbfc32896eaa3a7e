-- What map format 5 adds: sensor data that was still waiting to be mapped when its mapper stopped.
CREATE TABLE pending (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, is_admitted INTEGER NOT NULL, npz BLOB NOT NULL);
