"""The commands that leave a repository no future."""

import shlex
from collections.abc import Sequence

_STEPS = """\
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
_REMARK = "# Leave the repository nothing but the ancestry of HEAD, and fail if anything else is left.\n"


def strip_script(tree: str) -> str:
    return _STEPS.format(tree=shlex.quote(tree))


def strip_step(trees: Sequence[str]) -> str:
    """For a Dockerfile."""
    return _REMARK + "".join("RUN " + strip_script(each).replace("\n", "; \\\n    ") + "\n" for each in trees)
