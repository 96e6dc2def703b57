"""The usual checks: it builds, the oracle gets 1 and the no-op 0. And whether it does so sealed."""

from collections.abc import Iterator
from dataclasses import replace

from fairtrial.errors import ImageUnavailableError, TaskError
from fairtrial.gates import scripts
from fairtrial.gates.attempts import Share
from fairtrial.gates.subject import Seen, Subject
from fairtrial.grading.downloads import download_lines
from fairtrial.records.posture import Allow, as_flags
from fairtrial.tasks.files import context_hashes
from fairtrial.tasks.recipe import Recipes, is_stock_image
from fairtrial.trial.controls import network_complaint

NOTHING = scripts.script("The no-op.")
BUILD_REMEDY = "Deliver every file that the build uses, in the folder of its Dockerfile, and mend the step that fails"
_NO_ORACLE = Seen("not_measured", "the task has no oracle, so nothing shows that it can be passed")
_VENDOR = "Run `fairtrial task vendor`, or install its tools in the image"


def oracle_script(subject: Subject) -> bytes | None:
    """One of several steps is no one script; `run -a oracle` reproduces it."""
    return None if subject.task.config.steps else scripts.script("The oracle.", subject.solving)


def build(subject: Subject, _: Share) -> Iterator[Seen]:
    """The images are built by now, but a prebuilt one says nothing of the files that came with the task."""
    spec, built = subject.bench.spec, subject.controls.built
    recipes = Recipes(subject.task, context_hashes(subject.task.folder), spec.image_map, spec.force_build)
    for recipe, image in ((recipes.agent(), built.image), (recipes.verifier(), built.verifier_image)):
        if not recipe or not image:
            continue
        whose, names = "the environment" if image is built.image else "the verifier's image", ", ".join(recipe.images)
        if recipe.source and not image.info.substitute:
            try:
                subject.bench.runtime.build(recipe.source)
            except TaskError as error:
                yield Seen(
                    "fail", f"the Dockerfile beside {names} does not build: {error}", BUILD_REMEDY, script=NOTHING
                )
                continue
            except ImageUnavailableError as error:
                yield Seen("warn", f"{whose} is {names}, and its Dockerfile cannot be built here: {error}")
                continue
        if recipe.prebuilt and not recipe.source and not is_stock_image(names):
            yield Seen(
                "warn", f"{whose} is the image {names}, which is not among the task's files", "Add its Dockerfile"
            )
        else:
            stand_in = f", with this machine's system folders standing in for {names}" * image.info.substitute
            yield Seen("pass", f"{whose} builds{stand_in}")


def oracle(subject: Subject, _: Share) -> Iterator[Seen]:
    if not subject.task.has_oracle:
        yield _NO_ORACLE
        return
    result, stage = subject.oracle, subject.stage
    summary = f"the oracle {result.score()}" + f", in the posture {stage.posture.name}" * bool(stage.allow)
    if result.reward == 1:
        yield Seen("pass", summary)
        return
    failing = [name for name, status in result.statuses.items() if status == "failed"]
    remedy = "Mend solution/solve.sh, or the tests that it fails"
    if complaint := subject.controls.manifest_complaint(stage):
        summary, remedy = complaint, "`fairtrial gate --pin` writes a manifest from what the oracle reports"
    elif network := network_complaint(stage, result.observation):
        summary, remedy = f"{summary}; {network}", _VENDOR
    elif failing:
        summary += f"; it fails {', '.join(failing[:8])}" + " and more" * (len(failing) > 8)
    summary += f"; solve.sh did not finish: {result.failure}" * bool(result.failure)
    summary += f"; its writes to {', '.join(result.withheld[:5])} do not reach the verifier" * bool(result.withheld)
    yield Seen("fail", summary, remedy, result.output, oracle_script(subject))


def noop(subject: Subject, _: Share) -> Iterator[Seen]:
    result = subject.nop
    passes = subject.task.has_oracle and subject.oracle.own_reward == 1
    passed = [name for name, status in subject.oracle.statuses.items() if status == "passed"] if passes else []
    summary = f"the no-op {result.score(len(subject.oracle.statuses) if passes else 0)}"
    seen = Seen("fail", summary, detail=result.output, script=NOTHING)
    if result.reward:
        yield replace(
            seen, remedy="Take the solution out of the environment, or add a test that the starter code fails"
        )
    elif not passes and (outage := subject.controls.outage(subject.stage, result.observation)):
        yield Seen("not_measured", outage)
    elif result.reading.problem and not passes:
        yield replace(seen, remedy="Have tests/test.sh write a reward whatever happens")
    elif result.reading.problem:
        remedy = "Have tests/test.sh write 0 here: we count it as 0, but Harbor records an error"
        yield replace(seen, status="warn", remedy=remedy)
    elif result.own_reward:
        yield replace(seen, status="warn", summary=f"{summary}, but only by the manifest", remedy="Mend tests/test.sh")
    else:
        kept = sum(result.statuses.get(name) == "passed" for name in passed)
        yield Seen("pass", summary + f": {len(passed) - kept} fail-to-pass, {kept} pass-to-pass" * bool(passed))


def sealed(subject: Subject, _: Share) -> Iterator[Seen]:
    if not subject.task.has_oracle:
        yield _NO_ORACLE
        return
    controls, stage = subject.controls, subject.controls.stage(())
    if subject.oracle_ever_passes(stage):
        downloads = controls.observation(stage, "oracle").failed_download and download_lines(
            stage.guard.verifier.scripts
        )
        yield Seen("pass", "the oracle passes sealed" + (f", though `{downloads[0]}` fails there" if downloads else ""))
        return
    needed, _tried = controls.fewest_allowances(())
    network = network_complaint(stage, controls.observation(stage, "oracle"))
    if needed is not None:
        remedy = _VENDOR if Allow.VERIFIER_NETWORK in needed else f"Run it with {as_flags(needed)}, or lift that need"
        yield Seen("warn", controls.oracle_complaint(stage) or "", remedy, script=oracle_script(subject))
    elif network:
        summary = f"{network}. Until then it needs --allow verifier-network, and what it fetches to be in reach"
        yield Seen("warn", summary, _VENDOR, script=oracle_script(subject))
    else:
        yield Seen("not_measured", "the oracle passes in no posture")
