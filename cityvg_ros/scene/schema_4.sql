-- What map format 4 adds: the keyframes whose depth no sensor measured, and where each image of a capture was taken.
CREATE TABLE estimated (keyframe INTEGER PRIMARY KEY);
CREATE TABLE images (
    capture TEXT NOT NULL,
    name TEXT NOT NULL,
    camera TEXT NOT NULL,
    distortion TEXT NOT NULL,
    world_from_camera BLOB NOT NULL,
    PRIMARY KEY (capture, name)
);
