-- What map format 3 adds: the field, the images of captures, and retrieval.
CREATE TABLE field (number INTEGER NOT NULL, backend TEXT NOT NULL);
CREATE TABLE field_arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);

CREATE TABLE estimated (keyframe INTEGER PRIMARY KEY);
CREATE TABLE images (
    capture TEXT NOT NULL,
    name TEXT NOT NULL,
    camera TEXT NOT NULL,
    distortion TEXT NOT NULL,
    world_from_camera BLOB NOT NULL,
    PRIMARY KEY (capture, name)
);

CREATE TABLE captions (
    source INTEGER NOT NULL,
    target INTEGER NOT NULL,
    basis TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (source, target)
);
CREATE TABLE retrieval (number INTEGER NOT NULL, base_model TEXT NOT NULL);
CREATE TABLE retrieval_arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);
