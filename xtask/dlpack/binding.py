"""The `dlpack` example's library, which DLPACK_LIBRARY names, behind Python's DLPack protocol."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_bool, c_char_p, c_ssize_t, c_uint64, c_void_p, py_object
from typing import Any, NamedTuple

NO_STREAM = -1
# A capsule keeps a pointer to its name, so these must outlive it.
VERSIONED, LEGACY = b"dltensor_versioned", b"dltensor"
USED = {name: b"used_" + name for name in (VERSIONED, LEGACY)}

library = ctypes.CDLL(os.environ["DLPACK_LIBRARY"])
python = ctypes.pythonapi
SIGNATURES: list[tuple[Any, Any, list[Any]]] = [
    (library.tp_error, c_char_p, []),
    (library.tp_open, c_void_p, [c_char_p]),
    (library.tp_close, None, [c_void_p]),
    (library.tp_stream, c_ssize_t, [c_void_p]),
    (library.tp_sync, c_void_p, [c_void_p]),
    (library.tp_counters, None, [c_void_p, c_void_p]),
    (library.tp_from_dlpack, c_void_p, [c_void_p, c_void_p, c_bool, c_ssize_t]),
    (library.tp_into_dlpack, c_void_p, [c_void_p, c_bool, c_ssize_t]),
    (library.tp_to_device, c_void_p, [c_void_p, c_void_p]),
    (library.tp_apply, c_void_p, [c_char_p, c_void_p, c_void_p]),
    (library.tp_copy_from, c_void_p, [c_void_p, c_void_p]),
    (library.tp_free, None, [c_void_p]),
    (python.PyCapsule_New, py_object, [c_void_p, c_char_p, c_void_p]),
    (python.PyCapsule_GetName, c_char_p, [py_object]),
    (python.PyCapsule_GetPointer, c_void_p, [py_object, c_char_p]),
    (python.PyCapsule_SetName, ctypes.c_int, [py_object, c_char_p]),
]
for function, result, arguments in SIGNATURES:
    function.restype, function.argtypes = result, arguments


def checked(pointer: int | None) -> int:
    if pointer is None:
        raise RuntimeError(library.tp_error().decode())
    return pointer


class Counters(NamedTuple):
    uploads: int
    downloads: int
    peer_copies: int
    live: int


class Device:
    """A new instance of `cpu` or `cuda:0`."""

    def __init__(self, name: str) -> None:
        self.handle = checked(library.tp_open(name.encode()))
        self.stream: int = library.tp_stream(self.handle)

    def close(self) -> None:
        library.tp_close(self.handle)

    def sync(self) -> None:
        checked(library.tp_sync(self.handle))

    def counters(self) -> Counters:
        out = (c_uint64 * 4)()
        library.tp_counters(self.handle, out)
        return Counters(*out)

    def from_dlpack(self, array: Any, legacy: bool = False) -> Tensor:
        """Imports an array, whose library orders its work before this device's stream."""
        stream = None if self.stream == NO_STREAM else self.stream
        version = None if legacy else (1, 0)
        return self.from_capsule(array.__dlpack__(stream=stream, max_version=version))

    def from_capsule(self, capsule: Any, producer: int = NO_STREAM) -> Tensor:
        name = python.PyCapsule_GetName(capsule)
        managed = python.PyCapsule_GetPointer(capsule, name)
        python.PyCapsule_SetName(capsule, USED[name])
        return Tensor(library.tp_from_dlpack(self.handle, managed, name == LEGACY, producer), self)


class Tensor:
    """Exporting it or updating it uses it up, as in Rust."""

    handle: int | None = None

    def __init__(self, handle: int | None, device: Device) -> None:
        self.handle, self.device = checked(handle), device

    def __del__(self) -> None:
        if self.handle is not None:
            library.tp_free(self.handle)

    def take(self) -> int:
        handle, self.handle = self.handle, None
        assert handle is not None, "the tensor is used up"
        return handle

    def apply(self, op: str, other: Tensor | None = None) -> Tensor:
        result = library.tp_apply(op.encode(), self.handle, (other or self).handle)
        return Tensor(result, self.device)

    def copy_from(self, source: Tensor) -> Tensor:
        return Tensor(library.tp_copy_from(self.take(), source.handle), self.device)

    def to(self, device: Device) -> Tensor:
        return Tensor(library.tp_to_device(self.handle, device.handle), device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0) if self.device.stream == NO_STREAM else (2, 0)

    def __dlpack__(
        self, stream: int | None = None, max_version: tuple[int, int] | None = None, **_: Any
    ) -> Any:
        """A capsule with no destructor, which leaks unless it is consumed."""
        legacy, consumer = max_version is None, NO_STREAM if stream is None else stream
        managed = checked(library.tp_into_dlpack(self.take(), legacy, consumer))
        return python.PyCapsule_New(managed, LEGACY if legacy else VERSIONED, None)
