import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

import fairtrial
from fairtrial.store import schema
from tests.support.bench import cli, started


def test_the_migrations_give_the_schema_that_the_code_expects():
    engine = create_engine(f"sqlite:///{fairtrial.setup()}/fairtrial.db")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, schema.metadata)) == (schema.REVISION, [])
    engine.dispose()


def test_a_store_of_the_first_schema_is_migrated_with_its_rows(local):
    trial = local.trial(local.task())
    with closing(sqlite3.connect(fairtrial.setup() / "fairtrial.db")) as connection:
        tables = ("gate_results", "defect_events", "regrades", "image_pins", "audit_records", "task_events")
        later = "".join(f"DROP TABLE {each};" for each in tables)
        connection.executescript(f"{later} UPDATE alembic_version SET version_num = '0001';")
    assert fairtrial.status(trial.trial_id) == trial and fairtrial.status("task").gate is None


def test_two_first_uses_at_once_both_work():
    with started("db", "setup") as first, started("db", "setup") as second:
        assert (first.wait(), second.wait()) == (0, 0)


def test_a_store_from_a_newer_version_is_refused_and_left_as_it_is():
    path = fairtrial.setup() / "fairtrial.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(fairtrial.FairtrialError, match="newer fairtrial"):
        fairtrial.list_runs()
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_gets_a_message_and_is_left_as_it_is(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/fairtrial.db").write_text("somebody's notes " * 20)
    done = cli("list")
    assert done.returncode == 2 and done.stderr.startswith("error: the store in") and "Traceback" not in done.stderr
    assert (tmp_path / "store/fairtrial.db").read_text() == "somebody's notes " * 20


def test_an_artifact_that_was_altered_is_not_handed_out(local):
    trial = local.trial(local.task())
    digest = trial.files["submission.diff"]
    (local.folder / "store/artifacts" / digest[:2] / digest).write_text("edited")
    with pytest.raises(fairtrial.FairtrialError, match="has changed"):
        local.pull(trial)
