-- What map format 5 adds: what a VLM said of objects and edges, and the adapted encoder with its index.
CREATE TABLE captions (source INTEGER NOT NULL, target INTEGER NOT NULL, basis TEXT NOT NULL, text TEXT NOT NULL, PRIMARY KEY (source, target));
CREATE TABLE retrieval (number INTEGER NOT NULL, base_model TEXT NOT NULL);
CREATE TABLE retrieval_arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);
