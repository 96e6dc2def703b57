"""The helper process behind the `local` runtime.

The keeper lives in a user namespace where it is root over every id that a sandbox can use, so that the same code
serves root and ordinary users. It forks one warden for each sandbox. It is single-threaded and loads only the
standard library, which makes forking safe and cheap. When the process that started it dies, the sockets close and
each warden ends its sandbox.
"""
