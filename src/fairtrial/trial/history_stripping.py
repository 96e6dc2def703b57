"""Shell commands that delete a repository's remotes, and every git object that HEAD cannot reach."""

import shlex
from collections.abc import Sequence

# In order: remove the remotes; delete refs that are not ancestors of HEAD; delete reflogs and other leftovers; repack
# and prune; and fail unless that left no remote, no other commit and no unreachable object.
_SCRIPT = """\
set -eu; cd {tree}; export GIT_DIR=.git GIT_NO_REPLACE_OBJECTS=1
git=$(git rev-parse --git-common-dir); owner=$(stat -c %u:%g "$git")
for remote in $(git remote); do git remote remove "$remote"; done
for ref in $(git for-each-ref --format='%(refname)'); do git merge-base --is-ancestor "$ref" HEAD 2>/dev/null \
|| git update-ref --no-deref -d "$ref"; done
(cd "$git"; rm -rf logs worktrees lost-found rr-cache *_HEAD AUTO_MERGE COMMIT_EDITMSG info/refs info/grafts)
(cd "$git/objects"; rm -rf info/commit-graph* pack/multi-pack-index* pack/*.keep)
git pack-refs --all; git -c repack.writeBitmaps=false repack -q -a -d; rm -f "$git/objects/info/alternates"
git prune --expire=now; chown -R "$owner" "$git" 2>/dev/null || :
test -z "$(git remote)$(git rev-list --all --not HEAD 2>/dev/null)"
test "$(git cat-file --batch-all-objects --batch-check | wc -l)" -le \
"$(git rev-list --objects --all --indexed-objects | wc -l)\""""
_DOCKERFILE_COMMENT = "# Leave the repository nothing but the ancestry of HEAD, and fail if anything else is left.\n"


def strip_script(tree: str) -> str:
    """Return a shell script that strips the repository whose working tree is at `tree`."""
    return _SCRIPT.format(tree=shlex.quote(tree))


def dockerfile_strip_steps(trees: Sequence[str]) -> str:
    """Return Dockerfile text with one RUN instruction for each working tree, which strips its repository."""
    text = _DOCKERFILE_COMMENT
    for tree in trees:
        text += "RUN " + strip_script(tree).replace("\n", "; \\\n    ") + "\n"
    return text
