"""Results as text."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cityvg_ros.grounding.answer import Answer
    from cityvg_ros.pipeline.check_machine import Finding

MAX_LISTED = 12


def print_summary(path: Path, summary: Any) -> None:
    print(f"{path}: " + ", ".join(f"{count} {what}" for what, count in asdict(summary).items()))


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value), flush=True)


def readable_answer(answer: "Answer") -> str:
    lines = [answer.status.value]
    for match in answer.matches:
        thing = match.object
        center, size = ", ".join(f"{v:.2f}" for v in thing.box.center), " x ".join(f"{v:.2f}" for v in thing.box.size)
        lines.append(
            f"  #{thing.id} {thing.name or thing.label}: at ({center}), {size} m, confidence {match.confidence:.2f}"
        )
    lines += filter(None, [answer.reasoning, answer.question])
    return "\n".join([*lines, *(f"Step {at}: {readable_answer(step)}" for at, step in enumerate(answer.steps[1:], 2))])


def readable_report(report: dict[str, Any]) -> str:
    kinds, reliability, failures = (report.pop(key, {}) for key in ("kinds", "reliability", "failures"))
    places = [f.get("image") or f"line {f['line']}" for f in failures]
    lines = [f"{at}: {f['query']!r}\n  {f['status']}: {f['reasoning']}" for at, f in zip(places, failures, strict=True)]
    lines += ["\nkind             queries  accuracy"] if kinds else []
    lines += [f"{kind:16} {row['queries']:7}  {row['accuracy']:.3f}" for kind, row in kinds.items()]
    lines += ["\nconfidence       answers  mean   accuracy"] if kinds else []
    lines += [
        f"{r['confidence']:16} {r['answers']:7}  {r['mean_confidence']:.3f}  {r['accuracy']:.3f}" for r in reliability
    ]
    return "\n".join([*lines, "", *(f"{key:17} {value}" for key, value in report.items() if value is not None)])


def readable_info(info: dict[str, Any]) -> str:
    shown = info | {"bytes": f"{info['bytes']:,}", "landmarks": _listed(info["landmarks"])}
    shown |= {
        key: _listed([f"{name} {count}" for name, count in info[key].items()])
        for key in ("categories", "labels", "rooms")
    }
    if bounds := info["bounds"]:
        sides = zip("xyz", bounds["min"], bounds["max"], strict=True)
        shown["bounds"] = ", ".join(f"{axis} {low:.2f} to {high:.2f}" for axis, low, high in sides)
    warnings = shown.pop("warnings")
    return "\n".join([*(f"{key:17} {'none' if value is None else value}" for key, value in shown.items()), *warnings])


def readable_findings(findings: "dict[str, Finding]") -> str:
    lines = []
    for subject, finding in findings.items():
        lines.append(f"{finding.status:8} {subject}: {finding.detail}")
        if finding.fix:
            lines.append(f"{'':8} {finding.fix}")
    return "\n".join(lines)


def _listed(words: list[str]) -> str:
    rest = [f"and {len(words) - MAX_LISTED} more"] if len(words) > MAX_LISTED else []
    return ", ".join([*words[:MAX_LISTED], *rest]) or "none"
