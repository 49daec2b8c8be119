"""How the model's functions are compiled, and how they reach BLAS and LAPACK."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils, event, types
from numba.extending import get_cython_function_address, intrinsic

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)

# Sums may be reordered so that they vectorise. NaN keeps its meaning: a missing value.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"reassoc", "contract", "nsz"}}
_SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()

for _library, _names in {"blas": "dgemv dsyrk dtrmm", "lapack": "dgerqf dlasrt dpotrf dsyevd dtrtri"}.items():
    for _name in _names.split():
        binding.add_symbol(f"mahalo_{_name}", get_cython_function_address(f"scipy.linalg.cython_{_library}", _name))

LOWER, LEFT, PLAIN, VECTORS, INCREASING = map(ord, "LLNVI")


def inline(function: F) -> F:
    """Compile a step that runs for each record. It allocates nothing, and only compiled code can call it."""
    return cast(F, numba.njit(function, forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS))


def viewer(function: F) -> F:
    """Paste a function into its caller: one that returns views of arrays, or whose callees are slow to compile."""
    return cast(F, numba.njit(function, inline="always", **_OPTIONS))


def kernel(function: F) -> F:
    """Compile a step that runs now and then. Only compiled code can call it."""
    return cast(
        F, numba.njit(function, forceinline=False, _nrt=True, no_cpython_wrapper=True, **_OPTIONS | {"fastmath": False})
    )


def entry(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba's cache misses changes in the files that a function calls into, so its name carries a digest of them all.
    function.__qualname__ += f"-{_SOURCE[:12]}"
    return cast(F, numba.njit(function, cache=True, nogil=True, **_OPTIONS))


def direct(function: Any, *arguments: Any) -> Any:
    """An `entry` for arguments of exactly these types. It skips checking them, which is most of a small call's cost."""
    return function.compile(tuple(map(numba.typeof, arguments)))


class _Announcement(event.Listener):  # type: ignore[misc]
    """Explains the one long wait. Numba sends no event when it loads from its cache."""

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__qualname__ == f"advance-{_SOURCE[:12]}":
            log.warning("compiling the model for this machine; this takes some seconds and happens once")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcement())


@intrinsic  # type: ignore[untyped-decorator]
def pointer(context: Any, address: Any) -> Any:
    return types.voidptr(address), lambda context, builder, _, values: builder.inttoptr(values[0], cgutils.voidptr_t)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def fortran(context: Any, name: Any, arguments: Any) -> Any:
    """Call a BLAS or LAPACK routine with a tuple of its arguments. Returns the last one, which is LAPACK's `info`.

    Fortran sees each matrix transposed: its lower triangle is our upper one, and its columns are our rows.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                scalar = types.float64 if isinstance(kind, types.Float) else types.int32
                pointers.append(cgutils.alloca_once_value(builder, context.cast(builder, value, kind, scalar)))
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        routine = cgutils.get_or_insert_function(builder.module, shape, f"mahalo_{name.literal_value}")
        builder.call(routine, [builder.bitcast(each, cgutils.voidptr_t) for each in pointers])
        return builder.load(pointers[-1])

    return types.int32(name, arguments), generate
