"""Datasets as paths: from a registry, a git repository and Harbor's hub, all served on loopback."""

import json
import os
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fairtrial
from fairtrial import FairtrialError, InputError
from fairtrial.api.arguments import open_store
from fairtrial.runs.catalog import select_tasks
from fairtrial.tasks.datasets.references import parse_reference, reference_in_path
from fairtrial.tasks.datasets.registry import default_version
from tests.support.bench import cli, cli_json, started
from tests.support.dataset_server import HUB_KEY, git, serving_datasets
from tests.support.tasks import write_files, write_task

pytestmark = pytest.mark.usefixtures("ready_store")
LARGE = 300_000
GIT_LFS = shutil.which("git-lfs")


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serving_datasets(tmp_path / "served") as server:
        monkeypatch.setenv("FAIRTRIAL_REGISTRY", f"{server.url}/registry.json")
        monkeypatch.setenv("HARBOR_SUPABASE_URL", server.url)
        monkeypatch.setenv("HARBOR_SUPABASE_PUBLISHABLE_KEY", HUB_KEY)
        monkeypatch.chdir(tmp_path)
        yield server


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache of the test's own. Return its folder of datasets."""
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/datasets"


def publish(server, repository, *paths, files=None):
    """Commit a task at each path of a repository, and return the commit."""
    for path in paths:
        own = {"instruction.md": f"Make add add, for {repository}/{path}.\n"}
        write_task(server.folder / repository / path, files=own | (files or {}))
    return server.commit(repository)


def listed(server, repository, path, commit=None):
    return {"name": Path(path).name, "git_url": f"{server.url}/{repository}.git", "git_commit_id": commit, "path": path}


def entry(*tasks, name="bench", version="1.0"):
    return {"name": name, "version": version, "description": "Some tasks.", "tasks": list(tasks)}


def names(*paths, **options):
    return [version.name for version in fairtrial.upload(paths, **options).tasks]


def everything_under(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_a_dataset_runs_by_name_and_is_named_in_the_provenance_the_report_and_the_site(
    server, local, tmp_path, monkeypatch
):
    # In the cache that tests share, another test's `gc` could remove the dataset.
    cache = Path(os.environ["FAIRTRIAL_CACHE"], f"own-{os.getpid()}-{tmp_path.name}")
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(cache))
    commit = publish(server, "org/tasks", "set/one", "set/two")
    server.publish_registry([entry(listed(server, "org/tasks", "set/one", commit), version="2.0")])
    (from_folder,) = fairtrial.upload(server.folder / "org/tasks/set", include=["one"]).tasks

    agents = ["oracle", local.script(f"cat {cache}/datasets/tasks/*/files/one/solution/solve.sh | bash")]
    run = local.run("bench@2.0", agent=agents, challenge=False)

    assert [trial.reward for trial in run.trials] == [1, 0]
    assert list(cache.glob("datasets/tasks/*/files/one/solution/solve.sh"))
    task = run.trials[0].provenance.task
    assert (task.dataset, task.revision) == ("bench@2.0", commit)
    assert task.source == f"{server.url}/org/tasks.git@{commit}#set/one"
    assert (task.hash, task.task_checksum) == (from_folder.hash, from_folder.task_checksum)
    assert fairtrial.upload(task.source).tasks[0].hash == task.hash
    assert f"bench@2.0 at {commit}" in cli("report", run.run_id).stdout
    fairtrial.site(run.run_id, output=tmp_path / "site")
    pages = "".join(page.read_text() for page in (tmp_path / "site").rglob("*.html"))
    assert f"bench@2.0 at {commit}" in pages and " of bench@2.0" in pages
    with pytest.raises(InputError, match="dataset download DATASET --output"):
        fairtrial.harden("bench@2.0")


def test_imported_trials_are_linked_to_a_dataset_even_if_another_of_its_tasks_is_invalid(server, cache, tmp_path):
    publish(server, "org/tasks", "invalid", files={"tests/test.sh": None})
    publish(server, "org/tasks", "one")
    (task,) = fairtrial.upload(server.folder / "org/tasks/one", home=tmp_path / "other-store").tasks
    result = {"task_name": "one", "trial_name": "one__1", "task_checksum": task.task_checksum}
    result |= {"agent_info": {"name": "oracle"}, "verifier_result": {"rewards": {"reward": 1}}}
    write_files(tmp_path, {"job/one__1/result.json": json.dumps(result)})

    imported = fairtrial.import_results("job", tasks=[f"{server.url}/org/tasks"])

    assert fairtrial.status(imported.trial_ids[0]).task_hash == task.hash
    assert f"{server.url}/org/tasks/invalid" in "".join(imported.warnings)


def test_a_dataset_stays_pinned_until_it_is_updated_even_through_gc(server, cache):
    first = publish(server, "org/tasks", "one")
    server.publish_registry([entry(listed(server, "org/tasks", "one", "HEAD"))])
    paths = ("bench", "bench@1.0", f"{server.url}/org/tasks@main")

    def revisions(**options):
        return [fairtrial.upload(path, **options).tasks[0].revision for path in paths]

    assert revisions() == [first] * 3
    second = publish(server, "org/tasks", "one", "two", files={"README.md": "new"})
    tasks = [listed(server, "org/tasks", path) for path in ("one", "two")]
    server.publish_registry([entry(*tasks), entry(*tasks, version="2.0")])
    server.requests.clear()
    assert revisions() == [first] * 3
    assert server.requests == []
    assert "bench@1.0 has changed" in fairtrial.list_datasets().warnings[0]

    assert fairtrial.gc(older_than=1).dataset_tasks == 0
    assert fairtrial.gc(dry_run=True).dataset_tasks == fairtrial.gc().dataset_tasks == 2
    assert revisions() == [first] * 3

    updated = fairtrial.download_dataset("bench@1.0", update=True)
    assert first in updated.warnings[0] and second in updated.warnings[0]
    assert revisions() == [second, second, first]
    assert fairtrial.download_dataset("bench", update=True).dataset == "bench@2.0"

    shutil.rmtree(cache)
    publish(server, "org/tasks", "three")
    assert f"but this store has it at {second}" in fairtrial.upload("bench@1.0").warnings[0]


def test_offline_a_dataset_comes_only_from_the_cache_and_an_edited_copy_is_not_used(server, cache):
    commit = publish(server, "org/tasks", "one", "two")
    server.publish_registry([entry(*(listed(server, "org/tasks", path, commit) for path in ("one", "two")))])
    done = cli("run", "bench@1.0", "--offline")
    assert done.returncode == 2 and "fairtrial dataset download bench@1.0" in done.stderr
    assert server.requests == []

    (task,) = fairtrial.download_dataset("bench@1.0", limit=1).tasks
    server.requests.clear()
    assert fairtrial.download_dataset("bench@1.0", limit=1, offline=True).tasks == (task,)
    with pytest.raises(InputError, match="the task two of bench"):
        fairtrial.gate("bench@1.0", offline=True)
    Path(task.path, "tests/test.sh").write_text("exit 0")
    with pytest.raises(InputError, match="the task one of bench"):
        fairtrial.download_dataset("bench@1.0", limit=1, offline=True)
    assert server.requests == []
    fairtrial.download_dataset("bench@1.0", limit=1)
    assert "reward.txt" in Path(task.path, "tests/test.sh").read_text()


def test_only_the_chosen_tasks_are_fetched(server, cache):
    publish(server, "org/tasks", "set/large", files={"environment/data": random.randbytes(LARGE)})
    commit = publish(server, "org/tasks", "set/a [1]*", "set/b", files={"environment/data": "small"})
    write_files(server.folder / "org/tasks/set/b", {"task.toml": '[task]\nname = "org/declared"\n'})
    later = server.commit("org/tasks")
    small = [listed(server, "org/tasks", "set/a [1]*", commit), listed(server, "org/tasks", "set/b", later)]
    unreachable = listed(server, "org/gone", "gone", commit)
    server.publish_registry([entry(*small, listed(server, "org/tasks", "set/large", commit), unreachable)])

    assert names("bench", limit=2) == ["a [1]*", "org/declared"]
    assert names(f"{server.url}/org/tasks#set", "bench", exclude=["large"], limit=2) == ["a [1]*", "org/declared"]
    assert names("bench", include=["b"]) == ["org/declared"]
    assert server.sent_bytes < LARGE and not any("gone" in request for request in server.requests)
    assert names("bench", include=["org/decl*"], exclude=["gone"]) == ["org/declared"]
    with pytest.raises(FairtrialError, match=r"org/gone\.git cannot be fetched"):
        names("bench")


@pytest.mark.slow
def test_a_dataset_may_span_repositories_and_repeat_a_name_or_a_task(server, cache, tmp_path):
    first = publish(server, "org/first", "one")
    second = publish(server, "org/second", "deep/one")
    whole = publish(server, "org/whole", ".")
    one = listed(server, "org/first", "one")
    tasks = [one, one, listed(server, "org/second", "./deep/one/", "main"), listed(server, "org/whole", ".", whole[:9])]
    registry = server.publish_registry(
        [{"name": "broken", "version": "1"}, entry(*tasks) | {"metrics": [{"type": "max"}]}]
    )

    upload = fairtrial.upload("bench")
    assert [(task.name, task.revision) for task in upload.tasks] == [("one", first), ("one", second), ("whole", whole)]
    assert "metric max" in upload.warnings[0] and "two tasks are called one" in upload.warnings[1]

    listing = cli_json("dataset", "list", "--registry", registry)
    (dataset,) = listing["datasets"]
    assert (dataset["name"], dataset["version"], dataset["pinned"]) == ("bench", "1.0", [first, second, whole])
    assert "broken@1" in listing["warnings"][0]
    assert "bench@1.0" in cli("dataset", "list").stdout
    download = cli_json("dataset", "download", "bench@1.0", "--output", "copy")
    places = [Path(task["path"]).relative_to(tmp_path / "copy").as_posix() for task in download["tasks"]]
    assert places == ["one", "same-name-2/one", "whole"]
    assert [task.hash for task in fairtrial.upload("copy").tasks] == [task.hash for task in upload.tasks]
    assert "new or empty folder" in cli("dataset", "download", "bench", "--output", "copy").stderr


def test_a_git_url_takes_a_ref_and_a_folder(server, cache):
    tagged = publish(server, "org/repo", "tasks/one", "other/two")
    folder = server.folder / "org/repo"
    git(folder, "tag", "-am", "release", "v1")
    git(folder, "checkout", "-qb", "feature/x")
    branch = publish(server, "org/repo", "other/three")
    git(folder, "checkout", "-q", "main")
    url = f"{server.url}/org/repo"
    expected = {
        url: [("one", tagged)],
        f"{url}.git@v1#other": [("two", tagged)],
        f"{url}@{tagged[:8]}#.": [("two", tagged), ("one", tagged)],
        f"git+{url}@feature/x#subdirectory=other/three": [("three", branch)],
        f"{url}/tree/feature/x/other": [("three", branch), ("two", branch)],
        f"{url}/-/tree/{branch}/other/two/": [("two", branch)],
        f"file://{folder}#v1:other": [("two", tagged)],
    }
    for path, tasks in expected.items():
        assert [(task.name, task.revision) for task in fairtrial.upload(path).tasks] == tasks, path
    mistakes = {"@v2": "no branch, tag or commit", f"@{'1' * 40}": "has no commit", "#nowhere": "has no task"}
    for ending, message in mistakes.items():
        with pytest.raises(InputError, match=message):
            names(url + ending)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("github.com/org/name@v1", "https://github.com/org/name@v1"),
        ("org/name.git@v1#set", "https://github.com/org/name.git@v1#set"),
        ("git@example.invalid:org/name.git@main", "git@example.invalid:org/name.git@main"),
        ("ssh://git:secret@example.invalid:22/org/name", "ssh://git@example.invalid:22/org/name"),
        (
            "https://example.invalid/datasets/org/name/tree/main/a%20b?tab=x",
            "https://example.invalid/datasets/org/name/tree/main/a b",
        ),
        ("org/name", "org/name@latest"),
    ],
)
def test_harbors_spellings_are_read(text, meaning):
    assert str(parse_reference(text)) == meaning


def test_the_default_version_is_the_one_that_harbor_chooses():
    assert default_version(["2.0", "head"]) == "head"
    assert default_version(["2.0", "10.0rc1", "parity", "9"]) == "10.0rc1"
    assert default_version(["lite200", "parity", "full"]) == "parity"


def test_a_mistyped_path_contacts_nothing_and_local_names_come_first(server, cache, tmp_path):
    server.publish_registry([entry(listed(server, "org/none", "one"), name=name) for name in ("tasks", "one", "bench")])
    write_task(tmp_path / "tasks/one")
    assert names("tasks") == names("one") == ["one"]
    for path in ("./bench", "/bench", "~/bench", "bench/", "tasks/tow", "tasks/one@2", "taks/one", "v1.2/a/b", "a b"):
        assert reference_in_path(path) is None
        with pytest.raises(InputError, match="does not exist, and no stored task"):
            names(path)
    with pytest.raises(InputError, match="no stored version of one"):
        names("one@0123abcd")
    assert server.requests == []

    with pytest.raises(InputError, match=r"bnech does not exist, no stored task .* did you mean bench\?"):
        names("bnech")
    with pytest.raises(InputError, match=r"has no version 3; it has 1\.0"):
        names("bench@3")
    with pytest.raises(InputError, match=r"taks does not exist, no stored task .* answered 404"):
        names("taks", registry=f"{server.url}/elsewhere.json")


def test_a_registry_in_a_file_may_name_local_tasks_and_a_change_to_it_is_reported(server, cache, tmp_path):
    publish(server, "org/tasks", "one")
    write_task(tmp_path / "project/two")
    tasks = [
        {"name": "one", "git_url": str(server.folder / "org/tasks"), "path": "one"},
        {"name": "two", "path": "two"},
    ]
    files = {"registry.json": json.dumps([entry(*tasks)]), "run.toml": 'paths = "bench"\nregistry = "registry.json"\n'}
    write_files(tmp_path / "project", files)
    assert names("bench", registry="project/registry.json") == ["one", "two"]

    write_files(tmp_path / "project", {"registry.json": json.dumps([entry(tasks[0])])})
    upload = fairtrial.upload("bench", registry="project")
    assert len(upload.tasks) == 2 and "has changed since bench@1.0 was pinned" in upload.warnings[0]
    assert "no task is left" in cli("run", "--config", "project/run.toml", "-i", "three").stderr
    assert server.requests == []


def test_a_remote_registry_cannot_name_an_option_a_command_or_a_local_file(server, cache, tmp_path):
    publish(server, "org/tasks", "one")
    good = listed(server, "org/tasks", "one")
    marker = tmp_path / "ran"
    local = server.folder / "org/tasks"
    urls = [f"ext::touch {marker}", f"--upload-pack=touch {marker}", str(local), f"file://{local}", "ssh://-x/a", None]
    changes = [{"git_url": url} for url in urls]
    changes += [{"git_commit_id": ref} for ref in (f"--upload-pack=touch {marker}", "main:refs/heads/x", "*")]
    changes += [{"path": path} for path in ("../one", "/etc", "one/../..", ".git", "one\n/*")]
    server.publish_registry([entry(good | change, version=str(number)) for number, change in enumerate(changes)])
    for number in range(len(changes)):
        with pytest.raises(InputError, match=f"bench@{number} in {server.url}"):
            names(f"bench@{number}")
    assert set(server.requests) == {"/registry.json"} and not marker.exists()


def test_links_stay_in_their_task_and_the_users_git_settings_change_nothing(server, cache, tmp_path, monkeypatch):
    publish(server, "org/tasks", "good", "leaky")
    folder = server.folder / "org/tasks"
    (folder / "good/environment/copy.py").symlink_to("app/calc.py")
    (folder / "leaky/environment/secret").symlink_to(write_files(tmp_path, {"secret": "private"}) / "secret")
    (folder / "linked").symlink_to(write_task(tmp_path / "outside"))
    commit = server.commit("org/tasks")
    server.publish_registry(
        [entry(*(listed(server, "org/tasks", path, commit) for path in ("good", "leaky", "linked")))]
    )
    (expected,) = fairtrial.upload(folder / "good").tasks
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        write_files(tmp_path, {f"hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
        (tmp_path / "hooks" / hook).chmod(0o755)
    write_files(tmp_path, {".gitconfig": f"[core]\nautocrlf = true\nhooksPath = {tmp_path}/hooks\n"})
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "ran"))

    with pytest.raises(InputError, match=r"(?s)leaky: its link environment/secret .*linked: .* is not a folder"):
        names("bench")
    (task,) = fairtrial.upload("bench", exclude=["l*"]).tasks
    assert task.task_checksum == expected.task_checksum
    assert b"private" not in everything_under(cache) and not (tmp_path / "ran").exists()


def test_credentials_are_used_but_never_stored_shown_or_asked_for(server, cache, local, tmp_path, monkeypatch):
    publish(server, "private/tasks", "one", "two", "three")
    with_token = server.url.replace("//", f"//{server.credentials}@")
    tasks = [
        listed(server, "private/tasks", path) | {"git_url": f"{with_token}/private/tasks"} for path in ("one", "two")
    ]
    server.files["/private/registry.json"] = json.dumps([entry(*tasks)]).encode()
    write_files(tmp_path, {".gitconfig": "[credential]\nhelper = store\n", "ask": "#!/bin/sh\nsleep 600\n"})
    (tmp_path / "ask").chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(tmp_path / "ask"))
    registry = f"{with_token}/private/registry.json?token=made-up-token"

    results = [
        cli("upload", "bench", "-l", "1", "--registry", registry, "--json"),
        cli("upload", "bench", "--registry", registry, "--json"),
        cli("upload", f"{with_token}/private/tasks#three", "--json"),
        cli("upload", f"{with_token}/private/gone"),
        cli("upload", f"{with_token}/private/tasks".replace("token", "token/x")),
        cli("upload", f"{server.url}/private/tasks"),
    ]
    assert [done.returncode for done in results] == [0, 0, 0, 1, 2, 1]
    assert "it is private, or does not exist" in results[-1].stderr
    assert "made-up-token" not in "".join(done.stdout + done.stderr for done in results)
    assert b"made-up-token" not in local.stored_bytes() + everything_under(cache)
    assert not (tmp_path / ".git-credentials").exists()


def test_a_killed_fetch_leaves_no_half_task_and_concurrent_ones_fetch_once(server, cache):
    commit = publish(server, "org/tasks", "one", files={"environment/data": random.randbytes(LARGE)})
    server.publish_registry([entry(listed(server, "org/tasks", "one", commit))])
    has_arrived, is_killed = threading.Event(), threading.Event()

    def stall_the_files(body):
        if b"want" in body and f"want {commit}".encode() not in body:
            has_arrived.set()
            is_killed.wait(60)
            return 503
        return None

    server.before_git = stall_the_files
    with started("dataset", "download", "bench") as process:
        assert has_arrived.wait(60)
        assert "another command is using them" in fairtrial.gc().warnings[0]
        process.send_signal(signal.SIGKILL)
    is_killed.set()
    server.before_git = lambda body: None
    assert not list(cache.glob("tasks/*"))

    with ThreadPoolExecutor(3) as pool:
        downloads = list(pool.map(fairtrial.download_dataset, ["bench"] * 3))
    assert downloads[0] == downloads[1] == downloads[2]
    assert LARGE < server.sent_bytes < 2 * LARGE


@pytest.mark.parametrize("lack", ["protocol version 2", "files on demand"])
def test_a_server_that_cannot_send_only_a_part_still_works(server, cache, lack):
    old = publish(server, "org/tasks", "one")
    publish(server, "org/tasks", "two")
    if lack == "protocol version 2":
        server.speaks_version_2 = False
    else:
        server.before_git = lambda body: 500 if b"want" in body and f"want {old}".encode() not in body else None
    assert names(f"{server.url}/org/tasks@{old}") == ["one"]


def publish_with_lfs(server):
    publish(server, "org/tasks", "plain")
    write_files(server.folder / "org/tasks", {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"})
    publish(server, "org/tasks", "heavy", files={"environment/data.bin": server.keep_in_lfs(b"the real content")})
    return f"{server.url}/org/tasks.git"


def test_without_git_lfs_a_task_that_needs_it_is_refused(server, cache, monkeypatch, tmp_path):
    url = publish_with_lfs(server)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert names(url, include=["plain"]) == ["plain"]
    with pytest.raises(FairtrialError, match=r"keeps heavy/environment/data\.bin in Git LFS; install git-lfs"):
        names(url)


@pytest.mark.skipif(not GIT_LFS, reason="git-lfs is not installed (Debian: git-lfs)")
def test_files_in_git_lfs_are_fetched_from_a_network_server_only(server, cache, monkeypatch, tmp_path):
    url = publish_with_lfs(server)
    monkeypatch.setenv("PATH", str(Path(GIT_LFS).parent), prepend=os.pathsep)
    (task,) = fairtrial.download_dataset(url, include=["heavy"]).tasks
    assert Path(task.path, "environment/data.bin").read_bytes() == b"the real content"

    write_files(server.folder / "org/tasks", {".lfsconfig": f"[lfs]\nurl = file://{tmp_path}\n"})
    server.commit("org/tasks")
    with pytest.raises(InputError, match="is not a git URL that can be used"):
        fairtrial.download_dataset(url, update=True)


def files_of(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_repository_on_this_machine_is_among_the_folders_that_no_sandbox_may_see(server, cache):
    publish(server, "bench", "tasks/one")
    repository = server.folder / "bench"
    with open_store(None) as store:
        assert select_tasks(store, [repository.as_uri()]).folders == [str(repository)]


def test_the_hubs_public_datasets_and_tasks_are_fetched_by_tag_revision_or_digest(server, cache, tmp_path):
    folder = write_task(tmp_path / "one", toml='[task]\nname = "acme/one"\n')
    one = server.publish_task("acme", "one", files_of(folder))
    first = server.publish_dataset("acme", "bench", [one])
    (task,) = fairtrial.upload("acme/bench@latest").tasks
    assert (task.name, task.dataset, task.revision) == ("acme/one", "acme/bench@latest", first)
    assert task.task_checksum == fairtrial.upload(folder).tasks[0].task_checksum
    assert fairtrial.upload(task.source).tasks[0].hash == task.hash

    unfetched = [one | {"package": {"name": f"other-{number}", "org": {"name": "acme"}}} for number in range(1000)]
    second = server.publish_dataset("acme", "bench", [*unfetched, one])
    expected = {"latest": first, "1": first, "2": second, second: second}
    for ref, digest in expected.items():
        assert fairtrial.upload(f"acme/bench@{ref}", include=["acme/one"]).tasks[0].revision == digest
    assert sum("/storage/" in request for request in server.requests) == 1


def test_the_hub_is_asked_only_with_the_users_key_and_its_cached_tasks_need_none(server, cache, tmp_path, monkeypatch):
    server.publish_task("acme", "one", files_of(write_task(tmp_path / "one")))
    fetched = names("acme/one@latest")
    count = len(server.requests)
    monkeypatch.delenv("HARBOR_SUPABASE_PUBLISHABLE_KEY")
    assert names("acme/one@latest") == fetched
    with pytest.raises(FairtrialError, match="set HARBOR_SUPABASE_PUBLISHABLE_KEY"):
        names("acme/other@latest")
    assert len(server.requests) == count


def test_what_the_hub_withholds_or_alters_is_refused(server, cache, tmp_path):
    files = files_of(write_task(tmp_path / "one"))
    server.publish_dataset("acme", "partly", [server.publish_task("acme", "one", files), None])
    server.publish_task("acme", "escaping", files | {"../../escaped": b"out"})
    server.publish_task("acme", "altered", files | {"README.md": b"as published"})
    genuine, *_, altered = server.files
    server.files[altered] = server.files[genuine]
    messages = {
        "acme/partly@latest": "has 1 private task",
        "acme/unknown@latest": "no public dataset or task",
        "acme/escaping@latest": "is not a path inside",
        "acme/altered@latest": "do not have that digest",
        "acme/one": "for a dataset on Harbor's hub, write acme/one@latest",
    }
    for path, message in messages.items():
        with pytest.raises(FairtrialError, match=message):
            names(path)
    assert not list(cache.glob("tasks/*")) and not list(tmp_path.rglob("escaped"))
