"""The helper process behind the `local` runtime, which fairtrial starts for itself.

The daemon lives in a user namespace where it is root over every id that a sandbox can use, so the same code serves root
and ordinary users. It forks supervisors, each of which runs one sandbox at a time. It is single-threaded and loads only
the standard library, which makes forking safe and cheap. When the process that started it dies, the sockets close and
each supervisor ends its sandbox.
"""
