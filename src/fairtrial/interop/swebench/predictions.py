"""Reads a SWE-bench predictions file, which holds a model's patch for each instance."""

from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.interop.swebench.rows import OnBroken, read_rows
from fairtrial.records.base import printable

Patches = dict[str, str]
"""Patches by instance id."""


def read_predictions(path: Path, on_broken: OnBroken = None) -> dict[str | None, Patches]:
    """Return the file's patches, grouped by model name. A null patch is read as an empty one."""
    models: dict[str | None, Patches] = {}
    for row in read_rows(path, on_broken):
        name = printable(row["instance_id"])
        if "model_patch" not in row or not isinstance(row["model_patch"], str | None):
            raise InputError(f"{path}: {name} has no model_patch, as text or null")
        patch = row["model_patch"] or ""
        model = row.get("model_name_or_path")
        patches = models.setdefault(printable(str(model)) if model else None, {})
        if patches.setdefault(name, patch) != patch:
            raise InputError(f"{path} has two patches for {name}; keep one, or give them different model names")
    if not models:
        raise InputError(f"{path} holds no prediction")
    return models
