"""Decides where the agent may write, and writes the script that grants this in a layer on top of the task's image."""

import posixpath
import shlex

from fairtrial.sandbox.image_facts import ImageFacts
from fairtrial.sandbox.values import ROOT, User, is_under
from fairtrial.tasks.task import Task
from fairtrial.trial.grading.deny_list import can_belong_to_agent, is_system

LOG_FOLDERS = ("/logs/agent", "/logs/artifacts")
"""The log folders that every agent can write to."""
_RESERVED_FOLDERS = ("/tmp", "/logs", "/home", "/root", "/tests", "/solution")


def writable_folders(task: Task, facts: ImageFacts, home: str) -> list[str]:
    """Return the image's folders that an unprivileged agent may write to.

    These are the working directory, HOME, and each other top-level folder that is plainly meant for the agent: one
    that is empty, one that holds a declared artifact, and if the working directory is `/`, any that holds no toolchain.
    """
    artifact_paths: list[str] = []
    for part in task.config.parts:
        artifact_paths += [posixpath.join(facts.workdir, artifact.source) for artifact in part.artifacts]

    writable = {folder for folder in (facts.workdir, home) if can_belong_to_agent(folder) and folder != "/tmp"}
    for folder in facts.folders:
        if is_system(folder) or folder in _RESERVED_FOLDERS:
            continue
        holds_artifact = any(is_under(path, folder) for path in artifact_paths)
        holds_toolchain = any(is_under(path, folder) for path in facts.search_path)
        if folder in facts.empty_folders or holds_artifact or (facts.workdir == "/" and not holds_toolchain):
            writable.add(folder)
    return sorted(writable)


def layer_script(facts: ImageFacts, user: User, writable: list[str], *, adds_user: bool, chown: bool) -> str:
    """Return the shell script that root runs once to prepare an image for the agent's user.

    With `adds_user`, the script creates the user's account and opens the `writable` folders to it, and with `chown`
    the user also comes to own them. A user that the task declares keeps the rights that the image gives it, and gains
    only /tmp, the log folders and the top of the working directory.
    """
    workdir = shlex.quote(facts.workdir)
    lines = [
        "set -e",
        f"mkdir -p {workdir} /tmp /logs/verifier {shlex.join(LOG_FOLDERS)}",
        f"chmod 755 /logs /logs/verifier; chmod 777 {shlex.join(LOG_FOLDERS)}",
    ]
    if user.uid == ROOT.uid:
        return "\n".join(lines)
    lines.append("chmod 1777 /tmp")
    if not adds_user:
        if can_belong_to_agent(facts.workdir):
            lines.append(f'[ -n "$(find {workdir} -prune -user {user.uid})" ] || chmod 1777 {workdir}')
        return "\n".join(lines)

    passwd_line = shlex.quote(f"{user.name}:x:{user.uid}:{user.gid}::{user.home}:{facts.shell}")
    folders = shlex.join(writable)
    lines += [
        f"echo {passwd_line} >>/etc/passwd; echo {user.name}:x:{user.gid}: >>/etc/group",
        r"printf '\n[safe]\n\tdirectory = *\n' >>/etc/gitconfig",
        f'for folder in {folders}; do mkdir -p "$folder"; chmod u+rwx "$folder"; done',
    ]
    parents = sorted({posixpath.dirname(folder) for folder in writable} - {"/", "/tmp"})
    if parents:
        lines.append(f"chmod o+x {shlex.join(parents)}")
    if chown and writable:
        lines.append(f"chown -hR {user.uid}:{user.gid} {folders}")
    return "\n".join(lines)
