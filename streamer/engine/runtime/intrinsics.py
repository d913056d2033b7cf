"""The LLVM intrinsics that numba lacks, for use in kernels."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamer.engine.runtime.jit import inline_kernel, uint64

SIMD_WIDTH = 16
_INT32 = ir.IntType(32)
_VECTOR = ir.VectorType(_INT32, SIMD_WIDTH)


def _make_word_intrinsic(return_type: Any, emit: Callable[..., Any]) -> Any:
    """Return an intrinsic on one uint64, whose code is `emit(builder, word)`."""

    def declare_signature(_context: Any, word: Any) -> Any:
        return return_type(types.uint64), lambda _context, builder, _signature, values: emit(
            builder, values[0]
        )

    return intrinsic(declare_signature)


def _make_element_intrinsic(return_type: Any, emit: Callable[..., Any]) -> Any:
    """Return an unchecked intrinsic on `array[index]`, whose code is `emit(builder, address)`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return emit(builder, builder.gep(data, [values[1]]))

    def declare_signature(_context: Any, array: Any, index: Any) -> Any:
        return return_type(array, types.intp), generate_code

    return intrinsic(declare_signature)


def _emit_prefetch(builder: Any, address: Any) -> None:
    int32, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
    function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
    builder.call(function, [builder.bitcast(address, pointer), int32(0), int32(3), int32(1)])


def _emit_load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)


def _emit_atomic_increment(builder: Any, address: Any) -> Any:
    return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")


# Atomically adds 1 to the int64 `array[index]`, and returns its previous value.
atomic_fetch_add = _make_element_intrinsic(types.int64, _emit_atomic_increment)
popcount = _make_word_intrinsic(types.int64, lambda builder, word: builder.ctpop(word))
count_trailing_zeros = _make_word_intrinsic(
    types.int64, lambda builder, word: builder.cttz(word, ir.IntType(1)(0))
)
prefetch = _make_element_intrinsic(types.void, _emit_prefetch)
load_word = _make_element_intrinsic(types.uint64, _emit_load)


def _get_address(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, SIMD_WIDTH)(None)
    vector = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(vector, vector, _VECTOR(None))


def _count_true(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(SIMD_WIDTH))
    return builder.zext(builder.ctpop(bits), ir.IntType(64))


@intrinsic
def _count_greater(_context: Any, array: Any, index: Any, bound: Any) -> Any:
    """Count the int32 values above `bound` in `array[index:index + SIMD_WIDTH]`, unchecked."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _get_address(context, builder, signature.args[0], values[0], values[1], _VECTOR)
        bounds = _splat(builder, values[2])
        return _count_true(
            builder, builder.icmp_signed(">", builder.load(address, align=4), bounds)
        )

    return types.int64(array, types.intp, types.int32), generate_code


@intrinsic
def _count_equal(_context: Any, array: Any, start: Any, stop: Any, value: Any) -> Any:
    """Count the int32 `value` in at most SIMD_WIDTH elements of `array[start:stop]`, unchecked."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        length = builder.trunc(builder.sub(values[2], values[1]), _INT32)
        is_in_range = builder.icmp_signed(
            "<", _VECTOR(list(range(SIMD_WIDTH))), _splat(builder, length)
        )
        address = _get_address(context, builder, signature.args[0], values[0], values[1], _VECTOR)
        arguments = address, _INT32(4), is_in_range, _VECTOR([-1] * SIMD_WIDTH)
        function_type = ir.FunctionType(_VECTOR, [argument.type for argument in arguments])
        name = f"llvm.masked.load.v{SIMD_WIDTH}i32.p0"
        load = cgutils.get_or_insert_function(builder.module, function_type, name)  # type: ignore[no-untyped-call]
        is_equal = builder.icmp_signed(
            "==", builder.call(load, arguments), _splat(builder, values[3])
        )
        return _count_true(builder, is_equal)

    return types.int64(array, types.intp, types.intp, types.int32), generate_code


@intrinsic
def _store_sums(_context: Any, output: Any, index: Any, array: Any, start: Any, addend: Any) -> Any:
    """Write SIMD_WIDTH int32 from `array[start]`, plus `addend`, as int64 from `output[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide_vector = ir.VectorType(ir.IntType(64), SIMD_WIDTH)
        target = _get_address(
            context, builder, signature.args[0], values[0], values[1], wide_vector
        )
        source = _get_address(context, builder, signature.args[2], values[2], values[3], _VECTOR)
        loaded = builder.sext(builder.load(source, align=4), wide_vector)
        builder.store(builder.add(loaded, _splat(builder, values[4])), target, align=8)

    return types.void(output, types.intp, array, types.intp, types.int64), generate_code


@intrinsic
def _copy_word(_context: Any, source: Any, start: Any, output: Any, index: Any) -> Any:
    """Copy the 8 bytes at `source[start]` to `output[index]`, unchecked."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        int64 = ir.IntType(64)
        address = _get_address(context, builder, signature.args[0], values[0], values[1], int64)
        target = _get_address(context, builder, signature.args[2], values[2], values[3], int64)
        builder.store(builder.load(address, align=1), target, align=1)

    return types.void(source, types.intp, output, types.intp), generate_code


@intrinsic(prefer_literal=True)
def _allocate_on_stack(_context: Any, length: Any, dtype: Any) -> Any:
    """Return `length` uninitialized values on the kernel's stack. `length` is constant."""
    array_type = dtype.instance_type[::1]

    def generate_code(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        array, int64 = context.make_array(array_type)(context, builder), ir.IntType(64)
        element = context.get_data_type(dtype.instance_type)
        size = int64(context.get_abi_sizeof(element))
        data = cgutils.alloca_once(builder, element, length.literal_value)  # type: ignore[no-untyped-call]
        layout = {"shape": [int64(length.literal_value)], "strides": [size]}
        context.populate_array(array, data=data, itemsize=size, meminfo=None, **layout)
        return array._getvalue()

    return array_type(length, dtype), generate_code


count_greater: Any = _count_greater
store_sums: Any = _store_sums
copy_word: Any = _copy_word
count_equal: Any = _count_equal
allocate_on_stack: Any = _allocate_on_stack


@inline_kernel
def hash_word(word: Any) -> Any:
    """Return a uint64 hash in which every bit depends on every bit of `word`."""
    word = (uint64(word) ^ (uint64(word) >> uint64(32))) * uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> uint64(29))) * uint64(0xD6E8FEB86659FD93)
    return word ^ (word >> uint64(32))
