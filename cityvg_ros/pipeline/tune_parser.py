"""Fine-tuning a small language model to parse, as SpatialReasoner does."""

from __future__ import annotations

import json
import random
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.files import Paths, as_path, as_paths
from cityvg_ros.language.learned.training_sentences import Example, Phrasebook, generate, read_sr3d
from cityvg_ros.language.learned.tuned_parser import MANIFEST, Manifest, parse_of, prompt_of, write_tree
from cityvg_ros.models.chat.text_to_text import TextToText
from cityvg_ros.progress import shown

_Tests = dict[str, list[Example]]
_SORTED = 16  # batches that are cut from one pool, sorted by length, so that little is padding


def train_parser(
    output: str | Path,
    sr3d: Paths = (),
    config: Config | None = None,
    *,
    steps: int = 2000,
    batch_size: int = 16,
    learning_rate: float | None = None,
    hold_out: float = 0.0,
    tests: int = 300,
    seed: int = 0,
    progress: bool = False,
) -> dict[str, float]:
    """Train `models.parser_base` on the Sr3D files, else on generated sentences. Return each test's exact match."""
    config, folder = config or Config(), as_path(output)
    if min(steps, batch_size, tests) < 1 or not 0 <= hold_out <= 0.5:
        raise InputError("steps, batch size and tests must be positive, and the share held out from 0 to 0.5")
    if learning_rate is not None and not 0 < learning_rate < 1:
        raise InputError("the learning rate must be between 0 and 1")
    if sr3d and hold_out:
        raise InputError("words can be held out of generated sentences only, not of Sr3D")
    examples, unseen = _from_files(as_paths(sr3d), tests, seed) if sr3d else _generated(hold_out, tests, seed)
    base = config.models.parser_base
    try:
        _earlier_files(folder)
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".parser-", dir=folder.resolve().parent) as staging:
            model = TextToText(base, config.device)
            losses = model.train(islice(_batches(examples, batch_size, seed), steps), steps, learning_rate)
            for _ in shown(losses, "Training", steps, progress):
                pass
            model.save(Path(staging))
            del model
            saved = TextToText(staging, config.device).freeze()
            scores = {name: exact_match(saved, test) for name, test in unseen.items()}
            files = sorted(path.name for path in Path(staging).iterdir())
            manifest = Manifest(cityvg_parser=1, base=base, steps=steps, exact_match=scores, files=files)
            _publish(Path(staging), folder, manifest)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror or error}") from error
    return scores


def exact_match(model: TextToText, examples: Sequence[Example]) -> float:
    """Measure the share of whole trees that are right. An output that the parser would refuse is wrong."""

    def is_right(line: str | None, text: str, query: object) -> bool:
        try:
            return parse_of(line, text).query.to_json() == query
        except ModelError:
            return False

    right, examples = 0, sorted(examples, key=lambda example: len(example[0]))
    for start in range(0, len(examples), 16):
        batch = examples[start : start + 16]
        lines = model.write([prompt_of(text) for text, _ in batch])
        right += sum(is_right(line, text, query.to_json()) for line, (text, query) in zip(lines, batch, strict=True))
    return round(right / len(examples), 4)


def _generated(hold_out: float, count: int, seed: int) -> tuple[Iterator[Example], _Tests]:
    kept, held = Phrasebook.split(hold_out)
    wordings = {"unseen": kept}
    if hold_out:
        wordings |= {"held_out_nouns": replace(kept, nouns=held.nouns), "held_out_nouns_and_phrases": held}
    tests = {name: list(islice(generate(wording, seed + 1), count)) for name, wording in wordings.items()}
    reserved = {_key(text) for test in tests.values() for text, _ in test}
    return (example for example in generate(kept, seed) if _key(example[0]) not in reserved), tests


def _from_files(paths: Sequence[Path], count: int, seed: int) -> tuple[Iterator[Example], _Tests]:
    """Split Sr3D files into training and tests by sentence, since Sr3D repeats one from room to room."""
    examples = list({_key(text): (text, query) for path in paths for text, query in read_sr3d(path)}.values())
    if len(examples) < 2:
        raise InputError(f"{paths[0]}: has one distinct sentence; training and testing need one each")
    shuffler = random.Random(seed)
    shuffler.shuffle(examples)
    count = min(count, max(len(examples) // 10, 1))

    def epochs() -> Iterator[Example]:
        while True:
            yield from shuffler.sample(examples[count:], len(examples) - count)

    return epochs(), {"unseen": examples[:count]}


def _key(text: str) -> str:
    return text.lower().rstrip(".?")


def _batches(examples: Iterator[Example], size: int, seed: int) -> Iterator[list[tuple[str, str]]]:
    shuffler = random.Random(seed)
    while True:
        pool = [(prompt_of(text), write_tree(query)) for text, query in islice(examples, size * _SORTED)]
        pool.sort(key=lambda pair: len("".join(pair)))
        yield from (pool[i * size : (i + 1) * size] for i in shuffler.sample(range(_SORTED), _SORTED))


def _earlier_files(folder: Path) -> list[Path]:
    """List the files of an earlier output, which may be replaced. Raise if the folder holds anything else."""
    paths = sorted(folder.iterdir()) if folder.exists() else []
    written = [MANIFEST, *Manifest.read(folder).files] if folder / MANIFEST in paths else []
    if foreign := [path.name for path in paths if path.name not in written]:
        raise InputError(f"{folder}: holds {foreign[0]!r}, which train-parser did not write; choose another folder")
    return paths


def _publish(staging: Path, folder: Path, manifest: Manifest) -> None:
    for path in _earlier_files(folder):
        path.unlink()
    folder.mkdir(exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps(manifest.model_dump(), indent=1))
    for name in manifest.files:
        shutil.copymode(folder / MANIFEST, shutil.move(staging / name, folder / name))  # the weights are made private
