-- What map format 4 adds: what has changed in the world, and corrections of poses.
CREATE TABLE departed (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    last_keyframe INTEGER NOT NULL,
    box BLOB NOT NULL,
    color BLOB NOT NULL,
    embedding BLOB NOT NULL
);
CREATE TABLE outdated (keyframe INTEGER PRIMARY KEY);
CREATE TABLE rewrites (part TEXT PRIMARY KEY, revision INTEGER NOT NULL);
