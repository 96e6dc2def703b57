"""The one exception tree."""


class FairtrialError(Exception):
    """Anything that fairtrial raises on purpose. The message names the cause and, where there is one, the remedy."""


class InputError(FairtrialError):
    """Bad usage or input. Nothing was run."""


class StoreError(FairtrialError):
    """The store cannot be read or written."""


class SandboxError(FairtrialError):
    """The runtime failed, through no fault of task or agent."""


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
    """A trial is left for `resume`, since the run can call no more models."""


class ProviderError(FairtrialError):
    """The model's provider failed."""


class AccessError(ProviderError):
    """The provider refuses the key or the model, so no later call would do better."""
