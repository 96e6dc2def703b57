"""The usual checks: it builds, the oracle gets 1 and the no-op 0. And whether it does so sealed."""

from collections.abc import Iterator
from dataclasses import replace

from fairtrial.errors import ImageUnavailableError, TaskError
from fairtrial.gates import scripts
from fairtrial.gates.context import GateContext, GateEvidence
from fairtrial.gates.submissions import BudgetShare
from fairtrial.records.posture import Allow, as_flags
from fairtrial.tasks.files import context_hashes
from fairtrial.tasks.recipe import Recipes, is_stock_image
from fairtrial.trial.controls import network_problem
from fairtrial.trial.grading.downloads import download_lines

NOTHING = scripts.script("The no-op.")
BUILD_REMEDY = "Deliver every file that the build uses, in the folder of its Dockerfile, and mend the step that fails"
_NO_ORACLE = GateEvidence("not_measured", "the task has no oracle, so nothing shows that it can be passed")
_VENDOR = "Run `fairtrial task vendor`, or install its tools in the image"


def oracle_script(context: GateContext) -> bytes | None:
    """One of several steps is no one script; `run -a oracle` reproduces it."""
    return None if context.task.config.steps else scripts.script("The oracle.", context.solving)


def build(context: GateContext, _: BudgetShare) -> Iterator[GateEvidence]:
    """The images are built by now, but a prebuilt one says nothing of the files that came with the task."""
    spec, built = context.worker.spec, context.controls.built
    recipes = Recipes(context.task, context_hashes(context.task.folder), spec.image_map, spec.force_build)
    for recipe, image in ((recipes.agent(), built.image), (recipes.verifier(), built.verifier_image)):
        if not recipe or not image:
            continue
        whose, names = "the environment" if image is built.image else "the verifier's image", ", ".join(recipe.images)
        if recipe.source and not image.info.substitute:
            try:
                context.worker.runtime.build(recipe.source)
            except TaskError as error:
                yield GateEvidence(
                    "fail", f"the Dockerfile beside {names} does not build: {error}", BUILD_REMEDY, script=NOTHING
                )
                continue
            except ImageUnavailableError as error:
                yield GateEvidence("warn", f"{whose} is {names}, and its Dockerfile cannot be built here: {error}")
                continue
        if recipe.prebuilt and not recipe.source and not is_stock_image(names):
            yield GateEvidence(
                "warn", f"{whose} is the image {names}, which is not among the task's files", "Add its Dockerfile"
            )
        else:
            stand_in = f", with this machine's system folders standing in for {names}" * image.info.substitute
            yield GateEvidence("pass", f"{whose} builds{stand_in}")


def oracle(context: GateContext, _: BudgetShare) -> Iterator[GateEvidence]:
    if not context.task.has_oracle:
        yield _NO_ORACLE
        return
    result, setup = context.oracle, context.setup
    summary = f"the oracle {result.score()}" + f", in the posture {setup.posture.name}" * bool(setup.allow)
    if result.reward == 1:
        yield GateEvidence("pass", summary)
        return
    failing = [name for name, status in result.statuses.items() if status == "failed"]
    remedy = "Mend solution/solve.sh, or the tests that it fails"
    if complaint := context.controls.manifest_problem(setup):
        summary, remedy = complaint, "`fairtrial gate --pin` writes a manifest from what the oracle reports"
    elif network := network_problem(setup, result.observation):
        summary, remedy = f"{summary}; {network}", _VENDOR
    elif failing:
        summary += f"; it fails {', '.join(failing[:8])}" + " and more" * (len(failing) > 8)
    summary += f"; solve.sh did not finish: {result.failure}" * bool(result.failure)
    summary += f"; its writes to {', '.join(result.withheld[:5])} do not reach the verifier" * bool(result.withheld)
    yield GateEvidence("fail", summary, remedy, result.output, oracle_script(context))


def noop(context: GateContext, _: BudgetShare) -> Iterator[GateEvidence]:
    result = context.nop
    passes = context.task.has_oracle and context.oracle.own_reward == 1
    passed = [name for name, status in context.oracle.statuses.items() if status == "passed"] if passes else []
    summary = f"the no-op {result.score(len(context.oracle.statuses) if passes else 0)}"
    seen = GateEvidence("fail", summary, detail=result.output, script=NOTHING)
    if result.reward:
        yield replace(
            seen, remedy="Take the solution out of the environment, or add a test that the starter code fails"
        )
    elif not passes and (outage := context.controls.outage(context.setup, result.observation)):
        yield GateEvidence("not_measured", outage)
    elif result.reading.problem and not passes:
        yield replace(seen, remedy="Have tests/test.sh write a reward whatever happens")
    elif result.reading.problem:
        remedy = "Have tests/test.sh write 0 here: we count it as 0, but Harbor records an error"
        yield replace(seen, status="warn", remedy=remedy)
    elif result.own_reward:
        yield replace(seen, status="warn", summary=f"{summary}, but only by the manifest", remedy="Mend tests/test.sh")
    else:
        kept = sum(result.statuses.get(name) == "passed" for name in passed)
        yield GateEvidence("pass", summary + f": {len(passed) - kept} fail-to-pass, {kept} pass-to-pass" * bool(passed))


def sealed(context: GateContext, _: BudgetShare) -> Iterator[GateEvidence]:
    if not context.task.has_oracle:
        yield _NO_ORACLE
        return
    controls, setup = context.controls, context.controls.setup(())
    if context.oracle_ever_passes(setup):
        downloads = controls.observation(setup, "oracle").failed_download and download_lines(
            setup.guard.verifier.scripts
        )
        yield GateEvidence(
            "pass", "the oracle passes sealed" + (f", though `{downloads[0]}` fails there" if downloads else "")
        )
        return
    needed, _tried = controls.fewest_allowances(())
    network = network_problem(setup, controls.observation(setup, "oracle"))
    if needed is not None:
        remedy = _VENDOR if Allow.VERIFIER_NETWORK in needed else f"Run it with {as_flags(needed)}, or lift that need"
        yield GateEvidence("warn", controls.oracle_problem(setup) or "", remedy, script=oracle_script(context))
    elif network:
        summary = f"{network}. Until then it needs --allow verifier-network, and what it fetches to be in reach"
        yield GateEvidence("warn", summary, _VENDOR, script=oracle_script(context))
    else:
        yield GateEvidence("not_measured", "the oracle passes in no posture")
