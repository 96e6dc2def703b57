"""The one exception tree."""

import errno


class FairtrialError(Exception):
    """Anything that fairtrial raises on purpose. The message names the cause and, where there is one, the remedy."""


class InputError(FairtrialError):
    """Bad usage or input. Nothing was run."""


class StoreError(FairtrialError):
    """The store cannot be read or written."""


class SandboxError(FairtrialError):
    """The runtime failed, through no fault of task or agent."""


class DiskFullError(SandboxError):
    """The host's disk is full, so nothing that ran on it meanwhile can be believed."""


class ExecutionLostError(FairtrialError):
    """An execution has no result, for a reason that may not come again, such as the death of its worker."""


class NodeTooSmallError(SandboxError):
    """No node of the cluster is large enough for a task."""


class PostureError(SandboxError):
    """A control cannot be enforced here."""


class ProbeError(PostureError):
    """The isolation probe found a way out of a sealed sandbox."""


class InstallError(FairtrialError):
    """A harness, or a program that it needs, could not be installed."""


class TaskError(FairtrialError):
    """The task's own environment does not build or does not come up."""


class ImageUnavailableError(SandboxError):
    """An image that the task names is not at hand."""


class TooLargeError(FairtrialError):
    """What was to be read from a sandbox is past a stated limit."""


class HarnessError(FairtrialError):
    """The agent's own program failed before the model could act."""


class PostponedError(FairtrialError):
    """A trial is left for `resume`, since the run can call no more models, or has no room."""


class ProviderError(FairtrialError):
    """The model's provider failed."""


class ProviderAccessError(ProviderError):
    """The provider refuses the key or the model, so no later call would do better."""


def is_disk_full(error: BaseException) -> bool:
    is_refused = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_refused or isinstance(error, DiskFullError)
