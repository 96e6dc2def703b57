"""A SWE-bench dataset, from a file or from the Hugging Face hub."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from fairtrial.errors import InputError
from fairtrial.interop.swebench.rows import EXTRA, Row, read_rows
from fairtrial.records.base import describe_validation_error, file_sha256

_ALIASES = {
    "full": "SWE-bench/SWE-bench",
    **{each.lower(): f"SWE-bench/SWE-bench_{each}" for each in ("Lite", "Verified", "Multilingual", "Multimodal")},
}
_SINCE_VERSION_5 = ("image", "eval_script", "log_parser", "eval_type")
_ANSWERS = "repo created_at problem_statement patch test_patch FAIL_TO_PASS PASS_TO_PASS".split()
Names = Annotated[list[str], BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)]


class Instance(BaseModel):
    instance_id: str = Field(pattern=r"^\w[\w.-]{0,200}$")
    repo: str
    version: Annotated[str, BeforeValidator(str)] = ""
    base_commit: str = Field(pattern=r"^[0-9a-f]{7,64}$")
    problem_statement: str = Field(pattern=r"\S")
    patch: str | None = None
    test_patch: str
    fail_to_pass: Names = Field(alias="FAIL_TO_PASS")
    pass_to_pass: Names = Field(alias="PASS_TO_PASS")
    image: str = Field(pattern=r"^\w[\w./:@-]*$")
    eval_script: str
    log_parser: str
    eval_type: str = Field(pattern="^(pass_and_fail|fail_only)$")
    image_assets: Any = None
    difficulty: str | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    revision: str
    files: tuple[Path, ...]

    def rows(self) -> Iterator[Row]:
        return (row for each in self.files for row in read_rows(each))

    def instance(self, row: Row) -> Instance:
        if missing := [name for name in _SINCE_VERSION_5 if not row.get(name)]:
            raise InputError(
                f"{self.name}: {row['instance_id']} has no {', '.join(missing)}, so it is from before swebench 5;"
                " use the dataset's current revision, such as SWE-bench/SWE-bench_Verified"
            )
        try:
            return Instance.model_validate(row)
        except ValidationError as error:
            raise InputError(
                f"{self.name}: {row['instance_id']}: {describe_validation_error(error, Instance)}"
            ) from error


def answers_of(dataset: Dataset, wanted: Collection[str]) -> dict[str, bytes]:
    """For each instance, as JSON, the columns that an audit reads. Rows from before swebench 5 have them too."""
    rows = (row for row in dataset.rows() if row["instance_id"] in wanted)
    return {row["instance_id"]: json.dumps({k: row.get(k) for k in _ANSWERS}, default=str).encode() for row in rows}


def open_dataset(reference: str, split: str = "test") -> Dataset:
    """A file's revision is its hash. Only a name that is no file is looked up on the hub."""
    path = Path(reference).expanduser()
    if path.is_file():
        return Dataset(path.name, f"sha256:{file_sha256(path)}", (path,))
    name, _, revision = reference.partition("@")
    name = _ALIASES.get(name.lower(), name)
    if path.exists() or path.suffix in (".parquet", ".json", ".jsonl") or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise InputError(f"{reference} is neither a parquet, JSON or JSONL file nor a hub's ORG/NAME[@REVISION]")
    return _from_hub(name, revision or None, split)


def _from_hub(name: str, revision: str | None, split: str) -> Dataset:
    try:
        from huggingface_hub import HfApi
    except ImportError:
        raise InputError(f"{name} would come from the Hugging Face hub; {EXTRA}") from None
    try:
        info = (hub := HfApi()).dataset_info(name, revision=revision)
        names = sorted(each.rfilename for each in info.siblings or () if each.rfilename.endswith(".parquet"))
        names = [each for each in names if re.search(rf"(^|/){re.escape(split)}[-./]", each)]
        files = [Path(hub.hf_hub_download(name, each, repo_type="dataset", revision=info.sha)) for each in names]
    except Exception as error:  # The client raises the errors of whichever HTTP library it is built on.
        raise InputError(
            f"{name} is no file, and the hub did not give it: {str(error).partition(chr(10))[0]}"
        ) from error
    if not files:
        raise InputError(f'{name} has no parquet files for the split "{split}"; choose one with --split')
    return Dataset(name, str(info.sha), tuple(files))
