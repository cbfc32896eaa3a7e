-- What map format 3 adds: the latest snapshot of the field.
CREATE TABLE field (number INTEGER NOT NULL, backend TEXT NOT NULL);
CREATE TABLE field_arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);
