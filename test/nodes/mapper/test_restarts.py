"""A running mapper meets a stop with a full queue, a lost file, a full disk and a reopened map."""

import resource
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2")

from builtin_interfaces.msg import Time
from room import orbit
from running_nodes import NO_NETWORK, change, count, map_of, says

from cityvg_ros import pipeline
from cityvg_ros.nodes.conversions import FramePublisher
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.srv import NameObject


def test_no_view_is_lost_and_no_pose_is_given_on_trust(tmp_path):
    path, frames, seconds = map_of(tmp_path / "site.cityvg", "sofa"), orbit(4), iter(range(1, 10**6, 300))
    other = map_of(tmp_path / "other.cityvg", "backpack")
    with closing(Harness()) as ros:
        camera = FramePublisher(ros.node)

        def send(*chosen):
            ros.wait(lambda: camera.is_heard and "mapper" in ros.diagnostics, "the mapper to subscribe")
            for frame in chosen:
                received = count(ros, "frames_received")
                camera.publish(frame, Time(sec=next(seconds)))
                ros.wait(lambda before=received: count(ros, "frames_received") > before, "the frame")

        def answer():
            return ros.ask("Betty").result.grounding

        # Without its networks, the mapper can only queue. Its file is overwritten, and then it is stopped.
        ros.start("mapper", NO_NETWORK | {"map": path})
        send(frames[0])
        ros.wait(lambda: count(ros, "queued") == 1, "its pose")
        assert ros.call("name_object", NameObject, name="Betty").success
        assert change(ros, "mapper", "deactivate", "cleanup")
        assert pipeline.info(path)["pending"] == 1
        assert change(ros, "mapper", "configure", "activate")
        shutil.copyfile(other, path)
        ros.wait(lambda: "-rescued-" in ros.diagnostics["mapper"].get("map", ""), "the rescue")
        assert says(ros, "mapper", "site.cityvg: was replaced")
        rescued = Path(ros.diagnostics["mapper"]["map"])
        send(frames[1])
        ros.wait(lambda: count(ros, "queued") == 2, "its pose")
        assert (ros.stop("mapper"), path.read_bytes()) == (2, other.read_bytes())
        assert pipeline.info(rescued)["pending"] == 2

        ros.start("grounder", {"map": rescued, "has_mapper": True, "device": "cpu"})
        assert (len(answer().objects), answer().has_approach) == (1, False), "its mapper has not started yet"
        ros.start("mapper", {"map": rescued, "device": "cpu", "mapping.close_ups": 0})
        ros.wait(lambda: count(ros, "keyframes") == 2 and not count(ros, "queued"), "what was kept", 600)
        assert "no sensor has confirmed" in answer().reasoning, "the last run's frames say nothing of this one's origin"

        # An unknown place is mapped on trust, once the disk has room again. Its second view would confirm its first.
        far = np.eye(4) + np.outer((50, 0, 0, 0), (0, 0, 0, 1))
        away = [replace(f, world_from_camera=far @ f.world_from_camera, color=f.color * 0) for f in frames[:2]]
        pid, usual = ros.processes["mapper"].pid, resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, usual[1]))
        send(away[0])
        ros.wait(lambda: says(ros, "mapper", "disk"), "the full disk")
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
        ros.wait(lambda: count(ros, "keyframes") == 3, "the view that met the full disk")
        send(away[1])
        ros.wait(lambda: count(ros, "keyframes") == 4, "the next view")
        assert (ros.diagnostics["mapper"]["origin"], answer().has_approach) == ("unconfirmed", False)

        send(frames[1])
        ros.wait(lambda: answer().has_approach, "the confirmation")
        assert ros.stop("mapper") == 0
    assert (pipeline.info(rescued)["pending"], len(load_scene(rescued).objects) > 1) == (0, True)
