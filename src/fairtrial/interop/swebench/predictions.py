"""SWE-bench's predictions: a patch for each instance."""

from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.interop.swebench.rows import OnBroken, read_rows
from fairtrial.records.base import printable

Patches = dict[str, str]


def read_predictions(path: Path, on_broken: OnBroken = None) -> dict[str | None, Patches]:
    """By model. A patch that is null is empty."""
    models: dict[str | None, Patches] = {}
    for row in read_rows(path, on_broken):
        name, model = printable(row["instance_id"]), row.get("model_name_or_path")
        if not isinstance(row.get("model_patch", 0), str | None):
            raise InputError(f"{path}: {name} has no model_patch, as text or null")
        patch = row["model_patch"] or ""
        if models.setdefault(printable(str(model)) if model else None, {}).setdefault(name, patch) != patch:
            raise InputError(f"{path} has two patches for {name}; keep one, or give them different model names")
    if not models:
        raise InputError(f"{path} holds no prediction")
    return models
