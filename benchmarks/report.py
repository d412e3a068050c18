"""Figures, their file, and the table that compares them with the targets."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

STORES = ("embedded", "elasticsearch")


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None
    """None if the answers were wrong."""
    unit: str = ""
    targets: tuple[float, float] | None = None
    """How many times less than SkyWalking's it must be, on each of the stores."""
    at_least: float | None = None
    at_most: float | None = None
    """These two are targets for the value itself."""


class Report:
    """Figures by traffic shape, scenario and system. A scenario that runs again replaces its earlier figures."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._saved = json.loads(path.read_text()) if path and path.exists() else {}

    def add(self, shape: str, scenario: str, system: str, figures: list[Figure]) -> None:
        self._saved.setdefault(shape, {}).setdefault(scenario, {})[system] = list(map(asdict, figures))
        if self._path:
            self._path.write_text(json.dumps(self._saved, indent=1, ensure_ascii=False))

    def markdown(self) -> str:
        lines = []
        for shape, scenarios in self._saved.items():
            lines += [f"\n{shape}:\n", "| Figure | SkyWalking | Embedded | Ratio | Elasticsearch | Ratio |"]
            lines.append("| --- " * 6 + "|")
            for scenario, systems in scenarios.items():
                found = {(system, one["name"]): Figure(**one) for system, some in systems.items() for one in some}
                wrong = {system for (system, _), figure in found.items() if figure.value is None}
                for name in dict.fromkeys(name for _, name in found if name) or [""]:
                    theirs = found.get(("skywalking", name))
                    cells = [name or scenario, "**wrong**" if "skywalking" in wrong else _value(theirs)]
                    for number, store in enumerate(STORES):
                        ours = found.get((store, name))
                        cells += ["**wrong**" if store in wrong else _value(ours), _verdict(ours, theirs, number)]
                    lines.append(f"| {' | '.join(cells)} |")
        return "\n".join(lines)


def _value(figure: Figure | None) -> str:
    if not figure or figure.value is None:
        return ""
    return f"{figure.value:,.{0 if figure.value >= 100 else 1 if figure.value >= 10 else 2}f} {figure.unit}".strip()


def _verdict(ours: Figure | None, theirs: Figure | None, store: int) -> str:
    if not ours or ours.value is None:
        return ""
    if ours.at_least is not None:
        return f"target {ours.at_least:g}" + ("" if ours.value >= ours.at_least else ", **miss**")
    if ours.at_most is not None:
        return f"at most {ours.at_most:g}" + ("" if ours.value <= ours.at_most else ", **miss**")
    if not (ours.targets and ours.value and theirs and theirs.value):
        return ""
    ratio, target = theirs.value / ours.value, ours.targets[store]
    # Rounded down, so that a miss never reads as its target.
    return f"{int(ratio * 10) / 10}x (target {target:g}x)" + ("" if ratio >= target else ", **miss**")
