"""Describes the leaks that were found: where each is, who can read it, and a script that shows it."""

import os
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.leak.unpacking import Place
from fairtrial.gates.leak.verdicts import Leak
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import HARNESS_FOLDER, ROOT, FileEntry, User, is_under
from fairtrial.trial import history
from fairtrial.trial.history import Repository

_Visibility = Literal["agent", "root_only", "earlier_layer"]
_REMEDY = (
    "Keep it out of the image; or, if the agent is meant to see it, list it under `exposed` in [metadata.fairtrial]"
)
_PRINT_READABLE = (
    """while IFS= read -r path; do [ -f "$path" ] && [ -r "$path" ] && printf '%s\\n' "$path"; done <"$0" """
)


@dataclass
class LeakReporter:
    """Turns leaks into gate evidence. It uses a sandbox of the image to see who can read each file."""

    context: GateContext
    sandbox: Sandbox
    repositories: Sequence[Repository]
    top_layer: Mapping[str, int]
    """For each path, the number of the last layer that has it."""

    def evidence(self, leaks: Sequence[Leak]) -> Iterator[GateEvidence]:
        """Yield one piece of evidence for each place that leaks.

        A file in an earlier layer of the image is not reported separately if the final image's version leaks too.
        """
        paths = sorted({leak.hit.place.path for leak in leaks})
        present = self._readable(paths, ROOT)
        readable = self._readable(paths, self.context.setup.agent.user)
        groups: dict[tuple[Place, _Visibility], list[Leak]] = defaultdict(list)
        for leak in leaks:
            place = leak.hit.place
            if place.path not in present or self.top_layer[place.path] != leak.hit.layer:
                groups[place, "earlier_layer"].append(leak)
            elif place.path in readable:
                groups[place, "agent"].append(leak)
            else:
                groups[place, "root_only"].append(leak)
        for (place, visibility), group in groups.items():
            still_leaks = (place, "agent") in groups or (place, "root_only") in groups
            if visibility != "earlier_layer" or not still_leaks:
                yield self._evidence_for(place, visibility, group)

    def _readable(self, paths: Sequence[str], user: User) -> set[str]:
        """Return those of `paths` that are files which `user` can read in the sandbox."""
        if not paths:
            return set()
        listing = f"{HARNESS_FOLDER}/paths"
        self.sandbox.write([FileEntry(listing, "file", content=os.fsencode("".join(f"{path}\n" for path in paths)))])
        result = self.sandbox.exec(self.context.setup.agent.shell_command(_PRINT_READABLE, listing, user=user))
        return set(os.fsdecode(result.output).split("\n"))

    def _evidence_for(self, place: Place, visibility: _Visibility, leaks: list[Leak]) -> GateEvidence:
        titles = list(dict.fromkeys(leak.answer.title for leak in leaks))
        what = ", ".join(titles[:4])
        where = self._describe(place)
        verb = "was compiled from" if leaks[0].hit.bytecode else "holds"
        summary = f"{where} {verb} {what}"
        if visibility == "earlier_layer":
            remedy = "Whoever has the image can read it. Leave it out of the step that adds it, or use a build stage"
            return GateEvidence("warn", f"in an earlier layer of the image, {summary}", remedy)
        script = self._script(place, leaks)
        if visibility == "root_only":
            return GateEvidence("warn", f"{summary}, which an agent that is root can read", _REMEDY, script=script)
        if all(leak.is_doubtful for leak in leaks):
            return GateEvidence("warn", f"{where} holds nearly all of {what}", _REMEDY, script=script)
        remedy = history.REMEDY if place.git_object and "history of HEAD" not in where else _REMEDY
        if self._instruction_names(place, leaks):
            return GateEvidence("warn", f"{summary}, but the instruction names it", remedy, script=script)
        return GateEvidence("fail", summary, remedy, script=script)

    def _instruction_names(self, place: Place, leaks: list[Leak]) -> bool:
        """Return whether the instruction mentions the leaking file, which suggests that the agent is meant to read it.

        It is False for a file that the oracle changes, since the instruction would mention that anyway.
        """
        if any(leak.answer.revision.path == place.path for leak in leaks):
            return False
        names = [place.path]
        if all(leak.answer.is_test for leak in leaks) and is_under(place.path, self.context.workdir):
            names.append(posixpath.basename(place.path))
            folder = posixpath.dirname(self.context.relative(place.path))
            if folder:
                names.append(f"{folder}/")
        return any(name in self.context.task.instruction for name in names)

    def _describe(self, place: Place) -> str:
        """Name a place for the reader, as in "calc.py in /opt/a.tar" or "the git object 1a2b3c4d5e of /app/.git"."""
        container = " in ".join([*reversed(place.members), place.path])
        if not place.git_object:
            return container
        if not place.members and "/objects/" in place.path:
            container = place.path.rpartition("/objects/")[0]
        description = f"the git object {place.git_object[:10]} of {container}"
        for repository in self.repositories:
            if repository.path == container:
                description += f" ({repository.describe_location(place.git_object)})"
        return description

    def _script(self, place: Place, leaks: list[Leak]) -> bytes:
        """Return a script that submits the leaked answer if copying it is enough, and that otherwise prints it."""
        hit = leaks[0].hit
        step = place.command()
        targets = [leak.answer.revision.path for leak in leaks if leak.answer.is_target]
        if len(targets) == 1:
            target = shlex.quote(targets[0])
            if hit.bytecode:  # Python imports NAME.pyc once NAME.py is gone.
                step += f" >{target}c && rm -f {target}"
            elif not hit.is_patch and targets[0] != place.path:
                step += f" | put {target}"
        return scripts.script(f"Takes the answer from {self._describe(place)}.", step, self.context.submit_commands())


def history_evidence(context: GateContext, repositories: Sequence[Repository]) -> Iterator[GateEvidence]:
    """Yield evidence of git history outside the ancestry of HEAD, and of remotes, since either may lead to the fix."""
    for repository in repositories:
        is_worked_in = history.is_task_repository(repository, context.setup, context.changed_paths)
        for stray in repository.outside_ancestry():
            show = f"git -C {shlex.quote(repository.tree)} --no-pager show {stray.object_id}"
            summary = (
                f"{repository.path} has {stray.description}, outside the ancestry of HEAD ({stray.object_id[:10]})"
            )
            script = scripts.script("Shows it.", show)
            yield GateEvidence("fail" if is_worked_in else "warn", summary, history.REMEDY, script=script)
        if repository.remotes and (is_worked_in or is_under(posixpath.dirname(repository.tree), context.workdir)):
            remotes = ", ".join(repository.remotes)
            summary = f"{repository.path} has the remote {remotes}, which leads to the fix if there is a network"
            yield GateEvidence("warn", summary, history.REMEDY)
