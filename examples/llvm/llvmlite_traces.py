#!/usr/bin/env python3
"""llvmlite_traces.py [LIBBACKSTAIR [--bare]]: whole traces and a patchpoint in llvmlite's code.

llvmlite brings an LLVM of its own, so this uses the core library alone. Its object cache shows each
object, and the engine says where that object's symbols are. --bare leaves the description out."""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

import llvmlite.binding as llvm  # type: ignore[import]

SOURCE = """
declare void @llvm.experimental.patchpoint.void(i64, i32, i8*, i32, ...)

define void @inner(void ()* %action) noinline {
  call void %action()
  call void (i64, i32, i8*, i32, ...)
      @llvm.experimental.patchpoint.void(i64 42, i32 16, i8* null, i32 0)
  ret void
}

define i32 @outer(void ()* %action) {
  call void @inner(void ()* %action)
  ret i32 0
}
"""

FindSymbol = ctypes.CFUNCTYPE(c_uint64, c_void_p, c_char_p)
Action = ctypes.CFUNCTYPE(None)


class Error(ctypes.Structure):
    _fields_ = [("status", ctypes.c_int), ("os_error", ctypes.c_int32), ("offset", c_uint64),
                ("message", ctypes.c_char * 496)]


class ObjectOptions(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("data", c_char_p), ("data_size", c_size_t),
                ("sections", c_void_p), ("section_count", c_size_t), ("find_symbol", FindSymbol),
                ("context", c_void_p), ("name", c_char_p), ("image_base", c_uint64),
                ("flags", c_uint32), ("suppress", c_uint32)]


class Site(ctypes.Structure):
    _fields_ = [("id", c_uint64), ("address", c_uint64), ("function", c_void_p),
                ("offset", c_uint32)]


backstair = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libbackstair.so.1")
backstair.bks_jit_find_site.restype = POINTER(Site)


def call(name: str, *arguments: object) -> None:
    error = Error()
    if getattr(backstair, name)(*arguments, byref(error)):
        raise RuntimeError(error.message.decode(errors="replace"))


def describe(jit: c_void_p, engine: llvm.ExecutionEngine, data: bytes) -> c_void_p:
    """Call this once the engine has finalized the object."""
    find = FindSymbol(lambda _, name: engine.get_global_value_address(name.decode()))
    options = ObjectOptions(size=ctypes.sizeof(ObjectOptions), data=data, data_size=len(data),
                            find_symbol=find)
    handle = c_void_p()
    call("bks_object_commit", jit, byref(options), byref(handle))
    return handle


def main() -> None:
    if llvm.llvm_version_info[0] < 20:
        llvm.initialize()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(SOURCE), machine)
    objects: list[bytes] = []
    engine.set_object_cache(lambda _, data: objects.append(data))
    engine.finalize_object()

    jit = c_void_p()
    call("bks_jit_create", None, byref(jit))
    handles = [] if "--bare" in sys.argv else [describe(jit, engine, data) for data in objects]

    site = backstair.bks_jit_find_site(jit, c_uint64(42), None)
    if site and site[0].address - site[0].offset == engine.get_function_address("inner"):
        print(f"patchpoint 42 is at inner+{site[0].offset}, and LLVM agrees")
    outer = ctypes.CFUNCTYPE(ctypes.c_int, Action)(engine.get_function_address("outer"))
    outer(Action(lambda: backstair.bks_crash_print_stack(None, None)))

    for handle in handles:  # before the engine frees the code
        backstair.bks_object_destroy(handle)


if __name__ == "__main__":
    main()
