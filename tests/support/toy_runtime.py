"""A runtime as another package would write it: only the core methods, and no optional capability.

It stands in for a hosted service. The service's side is played by a `local` runtime, of which nothing is exposed.
"""

from dataclasses import replace

from fairtrial.sandbox.base import Image, Remedies, Runtime, Sandbox
from fairtrial.sandbox.local.runtime import LocalRuntime


class ToySandbox(Sandbox):
    def __init__(self, remote):
        self._remote = remote

    @property
    def enforced(self):
        return self._remote.enforced.model_copy(update={"cpus": None})

    def exec(self, command, until=None):
        return self._remote.exec(command, until)

    def write(self, entries, remove=()):
        self._remote.write(entries, remove)

    def read(self, paths, spool, *, deep=False, original=False):
        return self._remote.read(paths, spool, deep=deep, original=original)

    def touched(self):
        return self._remote.touched()

    def limits_reached(self):
        return self._remote.limits_reached()

    def stop(self, *, is_compared=True):
        self._remote.stop()

    def close(self):
        self._remote.close()


class ToyRuntime(Runtime):
    name = "toy"
    remedies = Remedies(limits="ask the toy service for a CPU limit")

    def __init__(self, service):
        self._service = service
        self._images = {}
        self.cache = service.cache
        self.scratch = service.scratch

    @classmethod
    def open(cls, options):
        return cls(LocalRuntime.open(options))

    @property
    def switches_users(self):
        return self._service.switches_users

    @property
    def shares_host_network(self):
        return self._service.shares_host_network

    def build(self, recipe):
        return self._register(self._service.build(recipe))

    def derive(self, image, script):
        derived = self._register(self._service.derive(self._images[image.id], script))
        return replace(image, id=derived.id)

    def create_sandbox(self, spec):
        return ToySandbox(self._service.start(replace(spec, image=self._images[spec.image.id])))

    def abort(self):
        self._service.abort()

    def close(self):
        self._service.close()

    def _register(self, remote):
        """Keep the service's image, and return a plain one that says nothing of layers or of this machine."""
        self._images[remote.id] = remote
        info = remote.info.model_copy(update={"digest": f"toy:{remote.id}", "substitute": False})
        return Image(remote.id, info, remote.env, remote.workdir, remote.user, remote.entrypoint)


class MisnamedRuntime(ToyRuntime):
    """Its `name` is not the name that it is registered under."""


class UnfinishedRuntime(Runtime):
    name = "unfinished"
