"""Presets, `info`, `doctor`, `download`, completion, and what an install holds."""

import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError, InputError
from cityvg_ros.pipeline import check_machine
from cityvg_ros.presets import presets

ROOT = Path(__file__).parents[2]
TINY = {f"models.{role}": "acme/tiny" for role in ("image_text", "sam", "sentences")}


@pytest.fixture
def carried(tmp_path, monkeypatch):
    """A folder as `--to` leaves it, with one tiny model, on a machine whose own cache is empty."""
    model = tmp_path / "stick" / "models--acme--tiny"
    (snapshot := model / "snapshots" / ("a" * 40)).mkdir(parents=True)
    save_file({"weight": np.ones(1000)}, snapshot / "model.safetensors")
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "stick"


def test_every_preset_loads_and_differs():
    configs = {name: Config.load(pipeline.settings_file(name)) for name in presets()}
    assert list(configs) == ["aerial", "default", "indoor", "paper", "street"]
    assert (configs["default"], len(set(configs.values()))) == (Config(), 5)
    assert (configs["aerial"].lidar.files, configs["street"].lidar.files) == ("survey", "sweep")


def test_a_file_wins_over_a_preset_but_a_folder_does_not(cityvg, office, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("indoor").mkdir()
    Path("street").write_text("max_results: 3")
    answers = [cityvg("ground", office, "the red chair", "--json", "--config", name) for name in ("indoor", "street")]
    assert [len(json.loads(done.stdout)["objects"]) > 1 for done in answers] == [False, True]
    with pytest.raises(InputError, match="indoors: is no file, and none of the presets: aerial, default"):
        pipeline.settings_file("indoors")


def test_info_counts_what_a_scene_holds(cityvg, office, garage_map):
    listed = json.loads(cityvg("info", office, "--json").stdout)
    assert (listed["objects"], listed["labels"]["chair"], listed["landmarks"]) == (14, 2, ["Fire Exit B"])
    assert listed["bounds"]["max"][2] == pytest.approx(2)
    mapped, scene = pipeline.info(garage_map), pipeline.open_scene(garage_map).scene
    assert (mapped["objects"], mapped["points"]) == (len(scene.objects), len(scene.cloud))
    assert (mapped["keyframes"], mapped["field"], mapped["warnings"]) == (1, None, [])
    text = cityvg("info", garage_map, "--set", "models.image_text=other/model").stdout
    assert "keyframes         1\n" in text
    assert f"set models.image_text={Config().models.image_text}" in text


def test_info_reads_an_old_map_without_changing_it(cityvg, tmp_path):
    old = Path(shutil.copy(ROOT / "test/scene/maps/format_1.map", tmp_path))
    assert (pipeline.info(old)["format"], old.read_bytes()) == (1, (ROOT / "test/scene/maps/format_1.map").read_bytes())
    done = cityvg("info", tmp_path / "none")
    assert (done.returncode, done.stderr) == (2, f"cityvg: {tmp_path / 'none'}: No such file or directory\n")


def test_doctor_names_each_fault_and_opens_no_connection(tmp_path):
    script = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and __import__("os")._exit(9))
from cityvg_ros.cli.main import main
main()
"""
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    settings = ["--set", "models.sam=acme/absent", "--set", f"vlm.model={tmp_path}", "--set", "device=cuda:99"]
    online = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    command = [sys.executable, "-c", script, "doctor", "--json", *settings]
    found = json.loads(subprocess.run(command, env=online, capture_output=True, timeout=120, check=True).stdout)
    assert found["python"]["status"] == found[f"model {Config().models.image_text}"]["status"] == "ok"
    assert (found["device"]["status"], "cuda:99" in found["device"]["detail"]) == ("problem", True)
    assert "cityvg download" in found["model acme/absent"]["fix"]
    assert "damaged" in found[f"model {tmp_path}"]["detail"]
    assert [subject for subject, finding in found.items() if finding["status"] != "ok" and not finding["fix"]] == []


def test_doctor_follows_gsplat_from_no_toolkit_to_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    for name in ("CUDA_HOME", "TORCH_EXTENSIONS_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "CUDA 12.6 toolkit" in check_machine.check_gsplat("cuda").fix
    (nvcc := tmp_path / "bin" / "nvcc").parent.mkdir()
    nvcc.touch(0o755)
    for release, said in (("11.8", "is for CUDA 11.8, and torch for 12.6"), ("12.4", "ninja is not on PATH")):
        nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V0'")
        assert said in check_machine.check_gsplat("cuda").detail
    (tmp_path / "ninja").touch(0o755)
    assert "is not compiled" in check_machine.check_gsplat("cuda").detail
    (tmp_path / "gsplat_cuda" / "gsplat_cuda.so").touch()
    assert check_machine.check_gsplat("cuda").status == "ok"
    assert "--shm-size" in check_machine.check_shared_memory(tmp_path / "absent").fix


def test_models_are_carried_as_plain_files(carried, tmp_path):
    config = Config.of(TINY)
    assert pipeline.doctor(config)["model acme/tiny"].status == "warning"
    for _ in range(2):
        folder = pipeline.download(config, source=carried, to=tmp_path / "second")["acme/tiny"]
    assert folder.is_relative_to(tmp_path / "second")
    assert (folder / "model.safetensors").read_bytes() == next(carried.rglob("*.safetensors")).read_bytes()
    assert pipeline.doctor(config)["model acme/tiny"].status == "ok"
    assert pipeline.download(config, to=tmp_path / "cache")["acme/tiny"].is_dir(), "a copy onto itself loses nothing"


def test_a_bad_folder_of_models_is_refused(carried, tmp_path):
    (file := tmp_path / "file").touch()
    weights, config = next(carried.rglob("*.safetensors")), Config.of(TINY)
    with pytest.raises(InputError, match="is not a folder"):
        pipeline.download(config, source=file)
    with pytest.raises(InputError, match="lacks model 'google/"):
        pipeline.download(source=carried)
    with pytest.raises(InputError, match="file: cannot be written"):
        pipeline.download(config, source=carried, to=file)
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(CityVGError, match=r"model\.safetensors: is damaged"):
        pipeline.download(config, source=carried)
    assert pipeline.doctor(config)["model acme/tiny"].status == "ok", "the good copy stays"


def test_bash_completes_commands_presets_and_keys(tmp_path):
    def complete(line):
        script = f"""eval "$(_CITYVG_COMPLETE=source_bash cityvg)"; COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
            _cityvg_completion cityvg; echo "${{COMPREPLY[@]}}" """
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        return subprocess.run(
            ["bash", "-c", script], env=env, capture_output=True, text=True, check=True
        ).stdout.split()

    assert complete("cityvg do") == ["doctor", "download"]
    assert complete("cityvg map --config in") == ["indoor"]
    assert complete("cityvg ground --set mapping.max") == ["mapping.max_depth=", "mapping.max_depth=8.0"]


def test_help_imports_nothing_heavy():
    script = "import sys, cityvg_ros.cli.main; print(*sorted({'numpy', 'pydantic', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"\n"


def test_a_wheel_has_the_presets_and_the_data(tmp_path):
    for name in ("cityvg_ros", "config"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "package.xml", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, capture_output=True, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        names = set(wheel.namelist())
    sources = {str(path.relative_to(tmp_path)) for path in (tmp_path / "cityvg_ros").rglob("*.*")}
    assert sources | {f"cityvg_ros/share/{name}.yaml" for name in presets()} <= names


def test_every_imported_library_is_declared():
    imported = set()
    for path in (ROOT / "cityvg_ros").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported |= {module.partition(".")[0] for module in modules}
    for_rosdep = {entry.text for entry in ElementTree.parse(ROOT / "package.xml").getroot() if "depend" in entry.tag}
    for_pip, owners = (ROOT / "setup.py").read_text().partition('"dev"')[0], packages_distributions()
    optional = {"ray", "open3d", "pye57", "vision_msgs"}
    rest = imported - sys.stdlib_module_names - for_rosdep - optional - {"cityvg_ros"}
    names = {module: [name.lower().replace("_", "-") for name in owners.get(module, [module])] for module in rest}
    assert [module for module in rest if not any(f'"{name}' in for_pip for name in names[module])] == []


def test_an_open_clip_model_is_carried_too(carried, tmp_path):
    weights = next(carried.rglob("*.safetensors"))
    weights.rename(weights.with_name("open_clip_model.safetensors")).with_name("open_clip_config.json").write_text("{}")
    folder = pipeline.download(Config.of(TINY), source=carried, to=tmp_path / "second")["acme/tiny"]
    assert sorted(path.name for path in folder.iterdir()) == ["open_clip_config.json", "open_clip_model.safetensors"]
