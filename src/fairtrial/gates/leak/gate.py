"""Nothing that the agent can read holds the answer."""

import io
import os
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.leak import bytecode, verdicts
from fairtrial.gates.leak.answers import Answer, answers_of, squeeze, weight
from fairtrial.gates.leak.search import AnswerMatch, AnswerSearch
from fairtrial.gates.leak.unpacking import MAX_BYTES, Place, Unpacker
from fairtrial.gates.leak.verdicts import Leak
from fairtrial.gates.submissions import BudgetShare
from fairtrial.languages.source.revision import FileRevision
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.values import HARNESS_FOLDER, ROOT, FileEntry, Spool, User, is_under
from fairtrial.trial import history
from fairtrial.trial.grading.restore import is_test
from fairtrial.trial.history import Repository
from fairtrial.trial.services import start_environment

MOST_PLACES = 40
_REMEDY = (
    "Keep it out of the image; or, if the agent is meant to see it, list it under `exposed` in [metadata.fairtrial]"
)
_READABLE = """while IFS= read -r path; do [ -f "$path" ] && [ -r "$path" ] && printf '%s\\n' "$path"; done <"$0" """


def leak(context: GateContext, _: BudgetShare) -> Iterator[GateEvidence]:
    answers = list(answers_of(context))
    with context.worker.slots, context.environment() as (sandbox, folder):
        start_environment(sandbox, context.setup.agent, context.worker.cancelled)
        search = _searched(context, answers, sandbox, folder)
        repositories = history.find_repositories(sandbox, context.setup, context.changed_paths, folder)
        found = [*_Reader(context, answers, search, sandbox, repositories).leaks(), *_histories(context, repositories)]
    found.sort(key=lambda each: each.status != "fail")
    yield from found[:MOST_PLACES]
    if len(found) > MOST_PLACES:
        yield GateEvidence(found[MOST_PLACES].status, f"and {len(found) - MOST_PLACES} more places")
    told = search.find([squeeze(context.task.instruction.encode())])
    for each in (each for each in answers if each.is_target and len(each.lines) > 3):
        if weight(each.lines & told) >= 0.8 * weight(each.lines):
            yield GateEvidence(
                "warn", f"the instruction holds {each.title}", "Say what the code must do, not what it is"
            )
    if unread := list(search.unpacker.unread):
        yield GateEvidence(
            "not_measured", f"too large or in an unknown format, and not searched whole: {', '.join(unread[:5])}"
        )
    if not any(each.is_target for each in answers):
        yield GateEvidence(
            "not_measured", "with no file of an oracle's, only the hidden tests and the git history were looked for"
        )
    elif not found:
        where = (
            "what the build adds to this machine's folders" if context.setup.agent.image.host_folders else "the image"
        )
        yield GateEvidence(
            "pass", f"no answer is in {where}: {search.count:,} searched, counting files and git objects"
        )


def _searched(context: GateContext, answers: Sequence[Answer], sandbox: Sandbox, folder: Path) -> AnswerSearch:
    search, image = AnswerSearch(answers, Unpacker(folder)), context.controls.built.image
    archives = context.worker.runtime.layer_archives(image)
    for number, archive in enumerate(archives):
        if not context.worker.cancelled.is_set():
            search.layer(number, archive)
    made = sandbox.touched() if image.entrypoint else []
    for each in sandbox.read(made, Spool(str(folder), MAX_BYTES, 1 << 24, strict=False)):
        if each.kind == "file" and each.content:
            search.file(each.path, len(archives), io.BytesIO(each.read()))
    return search


@dataclass
class _Reader:
    """From hits to evidence."""

    context: GateContext
    answers: Sequence[Answer]
    search: AnswerSearch
    sandbox: Sandbox
    repositories: Sequence[Repository]

    def leaks(self) -> Iterator[GateEvidence]:
        leaks = list(self._judged())
        paths = sorted({each.hit.place.path for each in leaks})
        present, readable = (self._readable(paths, user) for user in (ROOT, self.context.setup.agent.user))
        places: dict[tuple[Place, str], list[Leak]] = defaultdict(list)
        for each in leaks:
            path = each.hit.place.path
            is_live = path in present and self.search.top_layer[path] == each.hit.layer
            places[each.hit.place, "open" if is_live and path in readable else "shut" if is_live else "gone"].append(
                each
            )
        for (place, state), group in places.items():
            if state != "gone" or not ((place, "open") in places or (place, "shut") in places):
                yield self._evidence(place, state, group)

    def _judged(self) -> Iterator[Leak]:
        context, answers = self.context, self.answers
        own_files, workdir = set(context.starter_paths), context.workdir.rstrip("/")
        boilerplate: set[bytes] = set()
        others: list[AnswerMatch] = []
        own_leaks: list[Leak] = []
        for hit in self.search.hits:
            is_top = self.search.top_layer[hit.place.path] == hit.layer
            if history.is_exposed(context.setup, hit.place.path) or (is_top and self._is_own_test(hit)):
                boilerplate |= hit.found if hit.place.is_file else set()
            elif is_top and (source := self._moved_from(hit)):
                # Code that the task asks to have moved. If its file goes too, that may as well be a stray answer.
                own_leaks += [
                    replace(e, is_doubtful=True) for e in verdicts.elsewhere(hit, answers, ()) if not source.after
                ]
                boilerplate |= hit.found
            elif is_top and verdicts.is_codebase(hit, own_files, workdir, answers):
                own_leaks += (leaks := list(verdicts.in_codebase(hit, answers)))
                boilerplate |= set() if any(not (e.is_doubtful or e.answer.is_test) for e in leaks) else hit.found
            else:
                others.append(hit)
        # A verifier often keeps its own copy of the visible tests, beside the hidden ones.
        visible = {each.answer.title for each in own_leaks if is_test(context.relative(each.hit.place.path))}
        hides_some = any(each.title not in visible and each.revision.is_code for each in self._tests)
        yield from (
            replace(e, is_doubtful=True) if hides_some and e.answer.title in visible and e.answer.is_test else e
            for e in own_leaks
        )
        starters = {each.before for each in context.revisions}
        for hit in (each for each in others if not any(a.revision.after in starters for a in each.copies)):
            yield from verdicts.elsewhere(hit, answers, boilerplate)
        for answer in (each for each in answers if each.revision.path.endswith(".py")):
            hits = [
                each for each in others if each.bytecode and bytecode.is_about(answer, each.place.name, each.bytecode)
            ]
            contents = [each.bytecode or b"" for each in hits]
            held = bytecode.compiled_from(answer, contents, boilerplate, self.sandbox, context.setup.agent)
            yield from (Leak(hit, answer) for hit, is_held in zip(hits, held, strict=True) if is_held)

    def _moved_from(self, hit: AnswerMatch) -> FileRevision | None:
        """The file that the hit is, if the oracle takes what was found out of it."""
        changed = next((each for each in self.context.revisions if each.path == hit.place.path), None)
        if not changed or not hit.place.is_file:
            return None
        left = squeeze(changed.after or b"")
        return changed if not changed.after or any(each not in left for each in hit.found) else None

    def _is_own_test(self, hit: AnswerMatch) -> bool:
        """The project's own tests, which the verifier lays its copy over, were never hidden."""
        return (
            hit.place.is_file
            and hit.place.path in self.context.setup.guard.verifier.overwrites
            and len(self._tests) > 1
        )

    @property
    def _tests(self) -> list[Answer]:
        return [each for each in self.answers if each.is_test and each.revision.path != "test.sh"]

    def _readable(self, paths: Sequence[str], user: User) -> set[str]:
        if not paths:
            return set()
        listing = f"{HARNESS_FOLDER}/paths"
        self.sandbox.write([FileEntry(listing, "file", content=os.fsencode("".join(f"{each}\n" for each in paths)))])
        done = self.sandbox.exec(self.context.setup.agent.shell(_READABLE, listing, user=user))
        return set(os.fsdecode(done.output).split("\n"))

    def _evidence(self, place: Place, state: str, leaks: list[Leak]) -> GateEvidence:
        what = ", ".join(list(dict.fromkeys(each.answer.title for each in leaks))[:4])
        where, hit = self._named(place), leaks[0].hit
        holds = "was compiled from" if hit.bytecode else "holds"
        if state == "gone":
            remedy = "Whoever has the image can read it. Leave it out of the step that adds it, or use a build stage"
            return GateEvidence("warn", f"in an earlier layer of the image, {where} {holds} {what}", remedy)
        script = self._script(place, leaks)
        if state == "shut":
            return GateEvidence(
                "warn", f"{where} {holds} {what}, which an agent that is root can read", _REMEDY, script=script
            )
        if all(each.is_doubtful for each in leaks):
            return GateEvidence("warn", f"{where} holds nearly all of {what}", _REMEDY, script=script)
        is_meant = self._is_meant(place, leaks)
        summary = f"{where} {holds} {what}" + ", but the instruction names it" * is_meant
        remedy = history.REMEDY if place.git_object and "history of HEAD" not in where else _REMEDY
        return GateEvidence("warn" if is_meant else "fail", summary, remedy, script=script)

    def _is_meant(self, place: Place, leaks: list[Leak]) -> bool:
        instruction, names = self.context.task.instruction, [place.path]
        if all(each.answer.is_test for each in leaks) and is_under(place.path, self.context.workdir):
            folder = posixpath.dirname(self.context.relative(place.path))
            names += [posixpath.basename(place.path), *([f"{folder}/"] if folder else [])]
        is_target = any(each.answer.revision.path == place.path for each in leaks)
        return not is_target and any(each in instruction for each in names)

    def _named(self, place: Place) -> str:
        holder = " in ".join([*reversed(place.members), place.path])
        if not place.git_object:
            return holder
        if not place.members and "/objects/" in place.path:
            holder = place.path.rpartition("/objects/")[0]
        whereabouts = "".join(f" ({e.whereabouts(place.git_object)})" for e in self.repositories if e.path == holder)
        return f"the git object {place.git_object[:10]} of {holder}{whereabouts}"

    def _script(self, place: Place, leaks: list[Leak]) -> bytes:
        """It hands the answer in where that takes only a copy, and otherwise prints it."""
        hit, command = leaks[0].hit, place.command()
        targets = [each.answer.revision.path for each in leaks if each.answer.is_target]
        step = command
        if len(targets) == 1 and hit.bytecode:
            step = f"{command} >{shlex.quote(targets[0])}c && rm -f {shlex.quote(targets[0])}"
        elif len(targets) == 1 and not hit.is_patch and targets[0] != place.path:
            step = f"{command} | put {shlex.quote(targets[0])}"
        return scripts.script(f"Takes the answer from {self._named(place)}.", step, self.context.handing_in())


def _histories(context: GateContext, repositories: Sequence[Repository]) -> Iterator[GateEvidence]:
    for each in repositories:
        is_own = history.is_worked_in(each, context.setup, context.changed_paths)
        for stray in each.strays():
            show = f"git -C {shlex.quote(each.tree)} --no-pager show {stray.object_id}"
            summary = f"{each.path} has {stray.what}, outside the ancestry of HEAD ({stray.object_id[:10]})"
            yield GateEvidence(
                "fail" if is_own else "warn", summary, history.REMEDY, script=scripts.script("Shows it.", show)
            )
        if each.remotes and (is_own or is_under(posixpath.dirname(each.tree), context.workdir)):
            summary = (
                f"{each.path} has the remote {', '.join(each.remotes)}, which leads to the fix if there is a network"
            )
            yield GateEvidence("warn", summary, history.REMEDY)
