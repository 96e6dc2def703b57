"""Writing a trial's evidence to a folder."""

import lzma
import shutil
import tarfile
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.records.run import Trial
from fairtrial.runs.evidence import LEDGER
from fairtrial.store.artifacts import Artifacts
from fairtrial.trial.submission import DELETED


def pull_trial(artifacts: Artifacts, trial: Trial, output: Path) -> list[Path]:
    if trial.state != "finished":
        raise InputError(f"{trial.trial_id} is {trial.state}, so it has nothing to pull yet")
    earlier = {f"discarded/{n}/{LEDGER}": each.ledger for n, each in enumerate(trial.discarded, 1) if each.ledger}
    later = {f"regrades/{n}/{name}": d for n, each in enumerate(trial.regrades, 1) for name, d in each.files.items()}
    sources = {name: artifacts.path(digest) for name, digest in (trial.files | earlier | later).items()}
    try:
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise InputError(f"{output} is not an empty folder; name a new one, so that nothing is overwritten")
        output.mkdir(parents=True, exist_ok=True)
        (output / "result.json").write_text(trial.model_dump_json(indent=2) + "\n", encoding="utf-8")
        for name, source in sources.items():
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            is_ledger = (name == LEDGER and not trial.imported) or name in earlier
            with lzma.open(source) if is_ledger else source.open("rb") as content, (output / name).open("xb") as file:
                shutil.copyfileobj(content, file)
        if "submission.tar" in sources and not trial.imported:
            _unpack_files(sources["submission.tar"], output / "submission")
    except OSError as error:
        raise InputError(f"{error.filename or output} cannot be written: {error.strerror}") from error
    return sorted(path for path in output.rglob("*") if path.is_file())


def _unpack_files(source: Path, folder: Path) -> None:
    """Regular files only. An agent's links stay in the tar, where nothing on this host follows them."""
    with tarfile.open(source) as archive:
        for member in archive:
            is_deletion = DELETED.items() <= member.pax_headers.items()
            if member.isfile() and not is_deletion and (content := archive.extractfile(member)):
                path = folder / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
