"""An output place that cannot be used is bad input, and is refused before the work where that can be known."""

import fairtrial
from tests.support.bench import cli


def test_demo_refuses_a_folder_with_other_files_before_it_runs_anything(local):
    (local.folder / "mine").mkdir()
    (local.folder / "mine/notes.txt").write_text("Mine.")
    assert cli("demo", "-o", local.folder / "mine").returncode == 2 and fairtrial.list_runs() == []


def test_gate_and_export_refuse_a_file_where_a_folder_must_go(local):
    file = local.folder / "file"
    file.write_text("Mine.")
    gated = cli("gate", local.task(), "-o", file)
    assert gated.returncode == 2 and "is a file" in gated.stderr and fairtrial.list_tasks() == []
    exported = cli("export", local.run(local.task()).run_id, "--format", "harbor", "-o", file / "job")
    assert exported.returncode == 2 and "cannot be written" in exported.stderr
    assert file.read_text() == "Mine."
