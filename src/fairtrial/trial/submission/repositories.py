"""Keeps what an agent did with git from changing how its files are graded.

Verifiers use git to put their tests in place, and expect the repository as the image has it. So changes to `.git` are
dropped, unless the task grades them. If it does, the index and the last commit are made to agree with what we withheld.
A repository that the agent made elsewhere, such as a clone of a dependency, is part of its solution and crosses.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import Spool, is_under
from fairtrial.trial.grading import deny_list
from fairtrial.trial.grading.changes import FileChange, ancestors
from fairtrial.trial.submission.contents import SetUpScript, Submission

_WORKING_TREE = re.compile(r"(.*?)/\.git(/|$)")

# The arguments are the working tree, the image's commit, and the paths to take from that commit. A path that follows
# `+` is taken from the working tree. Apart from HEAD, git is given a new, empty git folder, so that it runs no hook or
# filter that the agent configured. The refresh is for `git apply --3way`, which refuses a file that has been copied.
_SCRIPT = r"""
cd "$1" || exit; base=$2; shift 2
real=$PWD/.git; empty=$(mktemp -d) || exit; trap 'rm -rf "$empty"' EXIT
export GIT_CONFIG_NOSYSTEM=1 HOME=$empty XDG_CONFIG_HOME=$empty GIT_CONFIG_GLOBAL=/dev/null GIT_ALLOW_PROTOCOL=none
git init -q --bare "$empty" || exit
in_real() { git --git-dir="$real" -c core.hooksPath=/dev/null -c core.fsmonitor= "$@"; }
in_empty() { GIT_OBJECT_DIRECTORY=$real/objects git --git-dir="$empty" --work-tree=. --literal-pathspecs "$@"; }
put_back() {
  for path; do
    shift
    case $path in +*) in_empty update-index -- "${path#+}";; *) set -- "$@" "$path";; esac
  done
  [ $# = 0 ] || in_empty reset -q "$base" -- "$@"
}
if [ $# != 0 ]; then
  head=$(in_real rev-parse -q --verify HEAD)
  export GIT_INDEX_FILE=$empty/index
  if [ "$head" != "$base" ] && in_empty read-tree "$head"; then
    before=$(in_empty write-tree)
    if put_back "$@" && tree=$(in_empty write-tree) && [ "$tree" != "$before" ]; then
      commit=$(in_empty cat-file commit "$head" | sed "1s/.*/tree $tree/" | in_empty hash-object -t commit -w --stdin)
      in_real update-ref HEAD "$commit"
    fi
  fi
fi
export GIT_INDEX_FILE=$real/index
put_back "$@"
in_empty update-index -q --ignore-submodules --unmerged --refresh
"""
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


def working_tree_of(path: str) -> str | None:
    """If a path is a `.git` folder or is in one, return the folder that holds that."""
    match = _WORKING_TREE.match(path)
    if not match:
        return None
    return match[1] or "/"


def own_repositories(changes: Sequence[FileChange], workdir: str, is_new: Callable[[str], bool]) -> set[str]:
    """Return the working trees of the repositories that the agent made, except any that holds the working directory.

    A `.git` that is a file does not count. It belongs to a submodule or a worktree, and points into another repository.
    """
    heads = [change.path for change in changes if change.after and change.path.endswith("/.git/HEAD")]
    trees = set(filter(None, map(working_tree_of, heads)))
    return {tree for tree in trees if tree != "/" and not is_under(workdir, tree) and is_new(f"{tree}/.git")}


def changes_to_drop(changes: Sequence[FileChange], own: Collection[str], *, is_graded: bool) -> dict[str, str]:
    """Return the changed paths in `.git` that the verifier does not get, each with the reason.

    If the task grades the repository, or it is among the agent's `own`, these are only the lock files left in it.
    """
    deleted = {change.path for change in changes if not change.after}
    paths = []
    for change in changes:
        tree = working_tree_of(change.path)
        if tree and tree not in deleted and (change.path.endswith(".lock") or not (is_graded or tree in own)):
            paths.append(change.path)
    # Even `git status` rewrites the index.
    if all(path.endswith("/.git/index") for path in paths):
        return dict.fromkeys(paths, deny_list.CACHE)
    return dict.fromkeys(paths, deny_list.REPOSITORY)


def repair_scripts(
    sandbox: Sandbox, submission: Submission, partly_restored: Collection[str], own: Collection[str], spool: Spool
) -> list[SetUpScript]:
    """Return the scripts that make each repository but the agent's `own` agree with the verifier's files."""
    git_paths = [change.path for change in submission.changes if working_tree_of(change.path)]
    crossing = {working_tree_of(path) for path in git_paths if path not in submission.dropped}
    withheld = [path for path in (*submission.restored, *submission.dropped) if not working_tree_of(path)]
    trees = set(filter(None, crossing)) | _trees_that_hold(sandbox, submission.restored)
    scripts = []
    for tree in sorted(trees.difference(own)):
        paths = []
        base = ""
        if tree in crossing:
            base = _commit_in_image(sandbox, tree, spool) or _EMPTY_TREE
            for path in withheld:
                if is_under(path, tree) and path != tree:
                    prefix = "+./" if path in partly_restored else "./"
                    paths.append(prefix + posixpath.relpath(path, tree))
        scripts += SetUpScript.in_batches(_SCRIPT, [tree, base], paths) or [SetUpScript(_SCRIPT, (tree, base))]
    return scripts


def _trees_that_hold(sandbox: Sandbox, paths: Iterable[str]) -> set[str]:
    candidates = sorted({f"{folder}/.git" for path in paths for folder in ancestors(path)})
    if not candidates:
        return set()
    found = sandbox.read(candidates, Spool.names_only(), original=True)
    return {posixpath.dirname(entry.path) for entry in found}


def _commit_in_image(sandbox: Sandbox, tree: str, spool: Spool) -> str | None:
    """Return the commit that is checked out in the image, or None if there is none."""

    def read(name: str) -> str:
        entries = sandbox.read([posixpath.join(tree, ".git", name)], spool, original=True)
        return "".join(entry.read().decode(errors="replace") for entry in entries if entry.content).strip()

    head = read("HEAD")
    if not head.startswith("ref: "):
        return head or None
    branch = head.removeprefix("ref: ")
    packed = re.search(rf"(?m)^(\w+) {re.escape(branch)}$", read("packed-refs"))
    return read(branch) or (packed and packed[1])
