"""Building a site beside its place, and putting it there whole."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.publish.site.data_writer import SiteDataWriter
from fairtrial.publish.site.layout import CONTENTS, HOSTING, SUM_LINE, SUMS, SiteFolder, files_in
from fairtrial.publish.site.metrics import SiteMetrics
from fairtrial.publish.site.rendering import render
from fairtrial.records.base import file_sha256
from fairtrial.records.report import Cluster
from fairtrial.records.site import Contents, Site
from fairtrial.store.store import Store


def build_site(
    store: Store, run_ids: Sequence[str], output: Path, title: str, cluster: Cluster, *, is_public: bool
) -> Site:
    try:
        _check_replaceable(output)
        output.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.resolve().parent, prefix=".draft-") as draft:
            folder = SiteFolder(Path(draft))
            contents = SiteDataWriter(store, folder, is_public=is_public).ship(run_ids, title, cluster)
            digest, reckoning = write_site(folder, contents)
            _replace(output, folder.path)
    except OSError as error:
        raise InputError(f"{error.filename or output} cannot be written: {error.strerror}") from error
    unaudited = sum(not each.audited and each.agent.name != "oracle" for each in reckoning.rows)
    warnings = [f"{unaudited:,} trials are not audited, or had nothing to audit; see `fairtrial audit`"] * bool(
        unaudited
    )
    warnings += ["it holds the hidden tests and solutions; --public leaves them out"] * (not is_public)
    counts = {"trials": len(reckoning.rows), "files": len(folder.sums)}
    return Site(output=str(output), sha256=digest, left_out=contents.left_out, warnings=tuple(warnings), **counts)


def write_site(folder: SiteFolder, contents: Contents) -> tuple[str, SiteMetrics]:
    """All that follows from the records, and then the hashes."""
    for name, content in render(folder.path, contents, reckoning := SiteMetrics(folder.path, contents)):
        folder.write(name, content)
    return folder.seal(), reckoning


def _check_replaceable(output: Path) -> None:
    """An earlier site is replaced only if nobody's own work would go with it."""
    if not output.exists() or (output.is_dir() and not any(files_in(output))):
        return
    if not ((output / SUMS).is_file() and (output / CONTENTS).is_file()):
        raise InputError(f"{output} is neither empty nor a site; name a new folder, so that nothing is overwritten")
    sums = {name: digest for digest, name in SUM_LINE.findall((output / SUMS).read_text(errors="replace"))}
    for name in files_in(output):
        if name != SUMS and (not (output / name).is_file() or file_sha256(output / name) != sums.get(name)):
            raise InputError(
                f"{output / name} was added or edited since the site was built; move it, or name a new folder"
            )


def _replace(output: Path, draft: Path) -> None:
    output.mkdir(exist_ok=True)
    for each in (each for each in output.iterdir() if each.name not in HOSTING):
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    for each in draft.iterdir():
        shutil.move(each, output / each.name)
