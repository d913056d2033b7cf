"""Kernel compilation and caching.

Kernels release the GIL and never allocate: the caller passes every array, and a kernel returns a
status when an array is full. That avoids reference counting in inner loops, shortens compilation,
and lets budgets be enforced before memory is allocated.

Only this module and `intrinsics` import numba. It uses these private APIs, which have no public
equivalent: the `_nrt` option, `FunctionCache` and `Dispatcher._cache`. tests/engine/test_jit.py
fails if they change.
"""

import functools
import inspect
import re
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeAliasType, cast, get_args, get_origin

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import is_jitted, register_jitable

# An unsigned index avoids numba's negative-index check, which prevents vectorization.
uint64: Any = np.uint64

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_KERNELS: list[Any] = []
_DIMENSIONS = {"Array": 1, "Matrix": 2, "Cube": 3}  # By the suffix of an alias in `arrays`.
_INLINE_KERNELS: set[Callable[..., Any]] = set()
_register_jitable: Any = register_jitable


class _JitTimer(event.TimingListener):
    seconds = 0.0

    def on_end(self, jit_event: Any) -> None:
        super().on_end(jit_event)  # type: ignore[no-untyped-call]
        self.seconds = self.duration if self.done else 0.0


_JIT_TIMER = _JitTimer()  # type: ignore[no-untyped-call]
event.register("numba:compiler_lock", _JIT_TIMER)  # type: ignore[no-untyped-call]


def get_time_excluding_jit() -> float:
    """Return monotonic seconds, excluding the one-off time spent compiling or loading kernels."""
    return time.perf_counter() - _JIT_TIMER.seconds


class _CompileListener(event.Listener):
    def __init__(self, notify: Callable[[], object]) -> None:
        self._notify_once = functools.cache(notify)

    def on_start(self, _event: Any) -> None:
        self._notify_once()

    def on_end(self, _event: Any) -> None:
        pass


def notify_on_compile(notify: Callable[[], object]) -> AbstractContextManager[Any]:
    """Return a context in which `notify` is called once if any kernel has to be compiled."""
    return event.install_listener("numba:compile", _CompileListener(notify))


def list_declared_kernels() -> list[tuple[Any, tuple[Any, ...]]]:
    """Return the imported kernels whose annotations give one signature, with that signature."""
    declared = []
    for compiled in sorted(_KERNELS, key=lambda compiled: compiled.py_func.__qualname__):
        parameters = inspect.signature(compiled.py_func).parameters.values()
        with suppress(LookupError):
            values = [_make_sample_value(parameter.annotation) for parameter in parameters]
            declared.append((compiled, tuple(map(numba.typeof, values))))
    return declared


def _make_sample_value(annotation: Any) -> Any:
    """Raises LookupError if `annotation` allows several numba types."""
    if isinstance(annotation, TypeAliasType):
        if match := re.fullmatch(
            r"(Bool|U?Int\d+|Float\d+)(Array|Matrix|Cube)", annotation.__name__
        ):
            return np.empty((0,) * _DIMENSIONS[match[2]], match[1].lower())
        return _make_sample_value(annotation.__value__)
    if get_origin(annotation) is tuple:
        return tuple(map(_make_sample_value, get_args(annotation)))
    if hasattr(annotation, "_fields"):
        return annotation(*map(_make_sample_value, annotation.__annotations__.values()))
    if annotation not in (int, float, bool):
        raise LookupError(annotation)
    return annotation()


class _KernelCache(FunctionCache):
    """A disk cache that loads kernels without initializing numba's compiler, and never raises.

    That initialization takes longer than mining a million baskets, and only code that allocates
    needs it. A cache failure costs only a compilation. Unpickling a corrupt file can raise any
    exception.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            result = self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
            # Two processes can save different signatures of a kernel under one file name.
            return result if result.signature.args == sig else None
        except Exception:
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        for _attempt in range(2):
            with suppress(Exception):
                super().save_overload(sig, data)  # type: ignore[no-untyped-call]
                return
            # Reset the index: it is corrupt, or now names a data file that was not written.
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call, and cache it on disk if a directory is writable."""
    function.__qualname__ += f"_{_compute_fingerprint(function.__module__):08x}"
    compiled: Any = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):
        compiled._cache = _KernelCache(function)  # type: ignore[no-untyped-call]
    _KERNELS.append(compiled)
    return cast(Function, compiled)


def monomorphic_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, for one that only Python calls, and always with the same argument types.

    numba's dispatch inspects every array of every argument, which takes longer than a small batch.
    This skips it after the first call. With bounds checks, a new type raises TypeError instead.
    """
    dispatcher: Any = kernel(function)
    target: Callable[..., Any]

    def dispatch_checked(*arguments: Any) -> Any:
        nonlocal target
        result = dispatcher(*arguments)
        if not numba.config.BOUNDSCHECK:  # type: ignore[attr-defined]
            target = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        elif len(dispatcher.overloads) > 1:
            raise TypeError(f"{function.__name__} has several signatures: {dispatcher.signatures}")
        return result

    target = dispatch_checked
    return cast(Function, lambda *arguments: target(*arguments))


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Register `function` to be inlined into the kernels that call it."""
    _INLINE_KERNELS.add(function)
    return cast(Function, _register_jitable(forceinline=True, **_OPTIONS)(function))


@functools.cache
def _compute_fingerprint(module_name: str) -> int:
    """Return a cache key for a module's kernels that covers the kernels it imports.

    numba's own key misses changes to inlined functions in other files.
    """
    module = sys.modules[module_name]
    dependencies = {value.__module__ for value in vars(module).values() if _is_compiled(value)}
    fingerprints = [_compute_fingerprint(name) for name in sorted(dependencies - {module_name})]
    checks_bounds = numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
    return zlib.crc32(f"{inspect.getsource(module)}{fingerprints}{checks_bounds}".encode())


def _is_compiled(value: Any) -> bool:
    return (inspect.isfunction(value) and value in _INLINE_KERNELS) or is_jitted(value)
