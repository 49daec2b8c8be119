"""How the model's functions are compiled, and how they reach BLAS and LAPACK."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils, event, types
from numba.core.types.containers import BaseTuple
from numba.extending import get_cython_function_address, intrinsic

from mahalo.model.fields import Array, Size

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
    """Compile a function that Python calls, and keep the machine code on disk if any folder can take it."""
    # Numba's cache misses changes in the files that a function calls into, so its name carries a digest of them all.
    function.__qualname__ += f"-{_SOURCE[:12]}"
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # How Numba says that it may write nowhere.
        compiled.enable_caching()
    return cast(F, compiled)


def direct(function: Any, *arguments: Any) -> Any:
    """An `entry` for arguments of exactly these types. It skips checking them, which is most of a small call's cost."""
    return function.compile(tuple(map(numba.typeof, arguments)))


class _Announcement(event.Listener):  # type: ignore[misc]
    """Explains the one long wait. Numba sends no event when it loads from its cache."""

    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data["dispatcher"]
        if dispatcher.py_func.__qualname__ == f"advance-{_SOURCE[:12]}":
            when = "once" if dispatcher.stats.cache_path else "at every start, until NUMBA_CACHE_DIR is writable"
            log.warning("compiling the model for this machine; this takes some seconds and happens %s", when)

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


def block_viewer(views: Any, arrays: Sequence[Array], first: int, columns: Mapping[str, int]) -> Any:
    """Make a function from a row of integers to the named tuple `views`, with a view of each of `arrays`.

    The row holds their addresses from column `first` on, and each named size in its one of `columns`.
    """
    shapes = [array.axes[:-1] if array.records else array.axes for array in arrays]
    items = [numba.from_dtype(array.dtype) for array in arrays]
    kinds = [types.Array(item, len(shape), "C") if shape else item for item, shape in zip(items, shapes, strict=True)]
    result = BaseTuple.from_types(kinds, views)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row = context.make_array(signature.args[0])(context, builder, values[0]).data

        def cell(column: int) -> Any:
            return builder.load(cgutils.gep(builder, row, column))

        def length(axis: list[Size]) -> Any:
            terms = [cell(columns[size]) if isinstance(size, str) else cgutils.intp_t(size) for size in axis]
            return reduce(builder.add, terms)

        def view(number: int) -> Any:
            address = cell(first + number)
            if not shapes[number]:  # Numba holds a single record by its address.
                return builder.inttoptr(address, context.get_value_type(kinds[number]))
            array = context.make_array(kinds[number])(context, builder)
            shape = [length(axis) for axis in shapes[number]]
            itemsize = cgutils.intp_t(arrays[number].dtype.itemsize)
            strides = list(accumulate(reversed(shape[1:]), builder.mul, initial=itemsize))[::-1]
            data = builder.inttoptr(address, array.data.type)
            context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
            return array._getvalue()

        return context.make_tuple(builder, result, [view(number) for number in range(len(arrays))])

    return intrinsic(lambda context, row: (result(row), generate))
