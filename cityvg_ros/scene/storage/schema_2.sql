-- What map format 2 adds. It only adds tables, so a reader of format 1 can stand empty ones in for them.
CREATE TABLE details (id INTEGER PRIMARY KEY, aliases TEXT NOT NULL, look BLOB);

CREATE TABLE photos (id INTEGER PRIMARY KEY, worth REAL NOT NULL, jpeg BLOB NOT NULL);

CREATE TABLE points (tile INTEGER NOT NULL, low REAL NOT NULL, colored INTEGER NOT NULL, records BLOB NOT NULL);
CREATE INDEX points_by_tile ON points (tile);

CREATE TABLE surveys (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, finished INTEGER NOT NULL);
CREATE TABLE survey_tiles (survey INTEGER NOT NULL, x INTEGER NOT NULL, y INTEGER NOT NULL);
CREATE TABLE pieces (survey INTEGER NOT NULL, kind TEXT NOT NULL, instance INTEGER NOT NULL, shape BLOB NOT NULL);

CREATE TABLE edges (
    source INTEGER NOT NULL,
    target INTEGER NOT NULL,
    gap REAL NOT NULL,
    bearing REAL NOT NULL,
    rise REAL NOT NULL,
    PRIMARY KEY (source, target)
) WITHOUT ROWID;
CREATE INDEX edges_by_target ON edges (target);
CREATE TABLE graph (revision INTEGER NOT NULL);
