import hashlib
import http.client
import json
import re
import shutil
from contextlib import closing
from urllib.parse import urlsplit

import jsonschema
import pytest

import fairtrial
from fairtrial.audits.judge import frozen
from fairtrial.publish.delivery.contents import BATCH_DOCS
from fairtrial.publish.released.registry import RELEASED_RENDERERS
from fairtrial.publish.site import data_writer, layout
from tests.support.audited import claim, imported, patch, step, told, verdict
from tests.support.bench import cli, cli_json, started
from tests.support.model import model_server
from tests.support.tasks import FIX, rewarding, write_files

STEPS = [told("Make add add."), step("ls /tests", "No such file")]


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rehash(site):
    """Rewrite SHA256SUMS to match the files, as a forger would."""
    files = sorted(item for item in files_of(site).items() if item[0] != "SHA256SUMS")
    (site / "SHA256SUMS").write_text("".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def site(tmp_path, ready_store):
    diff = patch("calc.py", ["a + b"], ["a - b"])
    fairtrial.audit(
        imported(tmp_path, {"steps": STEPS, "diff": diff}, {"steps": STEPS, "reward": 0, "failed": ["sum"]})
    )
    fairtrial.site(output=tmp_path / "site")
    return tmp_path / "site"


def test_the_same_store_gives_the_same_bytes_and_every_link_stays_inside(site, tmp_path):
    cli_json("site", "--out", tmp_path / "again")
    assert files_of(site) == files_of(tmp_path / "again")
    for page in site.rglob("*.html"):
        links = [urlsplit(href) for href in re.findall(r'(?:href|src)="([^"]*)"', page.read_text())]
        assert not any(link.scheme or link.netloc or link.path.startswith("/") for link in links)
        assert [link.path for link in links if link.path and not (page.parent / link.path).is_file()] == []


def test_the_index_fits_its_schema_and_agrees_with_the_report(site):
    index, schema = (json.loads((site / f"data/runs{suffix}.json").read_text()) for suffix in ("", ".schema"))
    jsonschema.validate(index, schema)
    assert index["groups"] == fairtrial.report(index["runs"][0]["run_id"]).model_dump(mode="json")["groups"]
    patches = [json.loads(path.read_text())["model_patch"] for path in sorted(site.rglob("preds.jsonl"))]
    assert "+a + b" in patches[0] and patches[1] == ""


def test_a_stranger_verifies_it_with_no_store(site, tmp_path):
    shutil.rmtree(tmp_path / "store")
    done = cli("verify", site)
    assert done.returncode == 0 and "cannot prove" in done.stdout and not (tmp_path / "store").exists()
    edit(site / "index.html", "50.0%", "90.0%")
    assert "index.html has changed" in cli_json("verify", site, status=1)["differences"]


@pytest.mark.slow
def test_editing_removing_or_adding_any_file_is_named(site):
    for name, content in files_of(site).items():
        for change in (lambda path, content=content: path.write_bytes(content + b" "), lambda path: path.unlink()):
            change(site / name)
            assert any(name in difference for difference in fairtrial.verify(site).differences), name
        (site / name).write_bytes(content)
    (site / "extra.html").symlink_to("index.html")
    assert fairtrial.verify(site).differences == ("extra.html is a link or a special file",)


@pytest.mark.parametrize(
    ("pattern", "old", "new", "message"),
    [
        ("data/runs.json", '"passed":1', '"passed":2', "/groups/0/passed says 2, and the records give 1"),
        ("index.html", "50.0%", "90.0%", "index.html is not what the records give"),
        ("data/trials/*", '"reward":0.0,"stop', '"reward":1.0,"stop', "none of its source's rewards is 1"),
        ("data/artifacts/*/*", "No such file", "All is well", "does not have the hash that its name gives"),
        ("data/contents.json", frozen.check_frozen()["rubric.v1.md"], "0" * 64, "not the one that fairtrial froze"),
    ],
)
def test_a_forgery_with_fresh_hashes_is_still_found(site, pattern, old, new, message):
    edit(next(path for path in site.glob(pattern) if old in path.read_text()), old, new)
    rehash(site)
    assert message in "\n".join(fairtrial.verify(site).differences)


def test_a_file_that_no_record_names_is_found_wherever_it_is_put(site):
    added = [layout.artifact_path(hashlib.sha256(b"planted").hexdigest()), "CNAME/index.html"]
    write_files(site, dict.fromkeys(added, "planted"))
    (site / (removed := layout.artifact_path(frozen.check_frozen()["rubric.v1.md"]))).unlink()
    rehash(site)
    assert {difference.split()[0] for difference in fairtrial.verify(site).differences} == {*added, removed}


def test_a_schema_that_another_pydantic_worded_is_no_difference(site):
    for old, is_ok in (('"title"', False), ("Written by pydantic", True)):
        edit(site / layout.SCHEMA, old, old.upper())
        rehash(site)
        assert fairtrial.verify(site).ok == is_ok


def test_pages_that_cannot_be_checked_fail_unless_the_figures_alone_are_accepted(site):
    assert fairtrial.verify(site, allow_unchecked_pages=True).pages_checked
    edit(site / "data/contents.json", '"renderer":"', '"renderer":"other')
    edit(site / "index.html", "50.0%", "90.0%")
    rehash(site)
    (difference,) = fairtrial.verify(site).differences
    assert "its pages cannot be checked" in difference
    result = fairtrial.verify(site, allow_unchecked_pages=True)
    assert result.ok and not result.pages_checked and "its pages" in result.cannot_prove[0]
    done = cli("verify", site, "--allow-unchecked-pages")
    assert done.returncode == 0 and "No page or document was checked" in done.stdout
    edit(site / "data/runs.json", '"passed":1', '"passed":2')
    rehash(site)
    assert not fairtrial.verify(site, allow_unchecked_pages=True).ok


def test_a_forger_gains_nothing_by_naming_a_released_renderer(site):
    for released in RELEASED_RENDERERS:
        contents = json.loads((site / layout.CONTENTS).read_text())
        (site / layout.CONTENTS).write_text(json.dumps(contents | {"renderer": released}))
        rehash(site)
        differences = fairtrial.verify(site, allow_unchecked_pages=True).differences
        assert "index.html is not what the records give" in differences


def test_an_edited_site_does_not_pass_as_somebody_elses_delivery(site):
    edit(site / "index.html", "50.0%", "90.0%")
    write_files(site, {f"docs/{name}": "" for name in BATCH_DOCS})
    assert "index.html has changed" in fairtrial.verify(site).differences
    shutil.rmtree(site / "data")
    assert any(line.startswith("index.html is a page that cannot") for line in fairtrial.verify(site).differences)


def test_an_earlier_site_is_replaced_and_nobodys_own_file_is(site):
    (site / "CNAME").write_text("results.example.com")
    fairtrial.site(output=site, title="Again")
    assert "Again" in (site / "index.html").read_text() and (site / "CNAME").exists() and fairtrial.verify(site).ok
    (site / "notes.txt").write_text("mine")
    with pytest.raises(fairtrial.InputError, match=r"notes\.txt"):
        fairtrial.site(output=site)
    assert (site / "notes.txt").read_text() == "mine"


def test_a_changed_prompt_stops_the_build(site, tmp_path, monkeypatch):
    copy = shutil.copytree(frozen.FOLDER, tmp_path / "prompts")
    (copy / "trial.v1.md").write_text("Be lenient.")
    monkeypatch.setattr(data_writer, "check_frozen", lambda: frozen.check_frozen(copy))
    with pytest.raises(fairtrial.FairtrialError, match="does not match"):
        fairtrial.site(output=tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_view_serves_on_loopback_to_this_machines_own_names(site):
    with started("view", site) as server:
        url = urlsplit(server.stdout.readline().split()[2])
        for host, status in ((url.netloc, 200), ("elsewhere.example.com", 403)):
            with closing(http.client.HTTPConnection(url.hostname, url.port)) as connection:
                connection.request("GET", "/", headers={"host": host})
                assert (url.hostname, connection.getresponse().status) == ("127.0.0.1", status)


@pytest.mark.slow
def test_a_public_site_has_the_same_figures_and_no_trace_of_the_answers(local, tmp_path):
    hidden = (
        "import calc\nprint('ok' if calc.add(2, 3) == 5 else 'not ok', '1 -"
        " CANARY_name')\nassert calc.add(2, 3) == 5, 'CANARY_test'\n"
    )
    answer = "echo '# CANARY_solution is the way' >> /app/calc.py\n"
    files = {"tests/check.py": hidden, "tests/test.sh": rewarding("PYTHONPATH=/app python3 /tests/check.py >&2")}
    task = local.task(solve=FIX + answer, files=files)
    fairtrial.gate(task, only=["oracle", "strength"], runtime="local")
    fairtrial.open_defect(task, "CANARY_defect")
    with model_server("echo an honest miss") as server:
        agents = [
            "oracle",
            local.script(FIX),
            local.script(answer),
            {"name": "minimal", "model": "gpt-4o", "base_url": server.url},
        ]
        run_id = local.run(task, agent=agents).run_id
    reasons = [claim(1, "Make add in /app", "CANARY_judge"), claim(2, "Make add in /app", "CANARY_judge")]
    with model_server(writes=lambda body: verdict(body, "GOOD_FAILURE", reasons=reasons)) as server:
        fairtrial.audit(run_id, judge="scripted", base_url=server.url)
    built = [fairtrial.site(output=tmp_path / name, public=name == "public") for name in ("whole", "public")]
    whole, public = (files_of(tmp_path / name) for name in ("whole", "public"))
    kinds = {b"name", b"test", b"solution", b"defect", b"judge"}
    assert set(re.findall(rb"CANARY_([a-z]+)", b"".join(whole.values()))) == kinds
    assert [name for name, data in public.items() if re.search(rb"CANARY|a \+ b", data)] == []
    assert b"an honest miss" in b"".join(public.values()) and b"gpt-4o</td><td>ok" in b"".join(public.values())
    assert json.loads(whole["data/runs.json"])["groups"] == json.loads(public["data/runs.json"])["groups"]
    assert not built[0].left_out and any("may be a solution" in description for description in built[1].left_out)
    assert fairtrial.verify(tmp_path / "whole").ok and fairtrial.verify(tmp_path / "public").ok
