"""A seccomp filter that blocks kernel features which namespaces do not isolate, such as keyrings and VM sockets."""

import ctypes
import errno
import struct

from fairtrial.sandbox.local.daemon import kernel

_AF_VSOCK = 40
_IO_URING_SETUP = 425  # A ring can open sockets without socket(2).
_X32_BIT = 0x40000000
_CALLS = {
    # System call numbers by AUDIT_ARCH value: socket, then add_key, request_key, keyctl, bpf and perf_event_open.
    0xC000003E: (41, (248, 249, 250, 321, 298)),  # x86-64
    0xC00000B7: (198, (217, 218, 219, 280, 241)),  # arm64
    0x40000003: (359, (286, 287, 288, 357, 336, 102)),  # i386, whose socketcall hides its arguments
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x50000 | errno.EPERM)


def _program() -> bytes:
    """Return the filter as BPF. It loads the architecture (offset 4), call number (0) and first argument (16)."""
    program = [(_LOAD, 0, 0, 4)]
    for architecture, (socket_call, refused) in _CALLS.items():
        block = [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_BIT), _REFUSE]
        for number in (*refused, _IO_URING_SETUP):
            block += [(_IF_EQUAL, 0, 1, number), _REFUSE]
        block += [(_IF_EQUAL, 0, 3, socket_call), (_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 1, _AF_VSOCK), _REFUSE, _ALLOW]
        program += [(_IF_EQUAL, 0, len(block), architecture), *block]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, _REFUSE])


def install() -> None:
    """Apply the filter to the daemon, from which every sandbox inherits it. Loading it takes a millisecond."""
    program = _program()
    buffer = ctypes.create_string_buffer(program)
    kernel.prctl(kernel.PR_SET_SECCOMP, 2, struct.pack("HP", len(program) // 8, ctypes.addressof(buffer)))
