"""Makes a Python callable from a kernel's object code."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

from jaxsimp.concrete import ArrayType, is_key, key_tag
from jaxsimp.effects import Callback
from jaxsimp.imp.ir import Program
from jaxsimp.lower_llvm import Linked, lower_routine
from jaxsimp.runtime import jit
from jaxsimp.runtime.arguments import Converter, array_spec
from jaxsimp.runtime.entry import make_entry
from jaxsimp.runtime.pool import num_threads, parallel_for_address
from jaxsimp.simp_ir import Function, Symbol, Table

_TOKEN = ArrayType("int32", ())


def link_callback(callback: Callback) -> Callable[[], int]:
    from jaxsimp.runtime.callbacks import link  # Imports JAX, which programs without callbacks do not need.

    return link(callback)


def _raise_callback_error() -> NoReturn:
    from jaxsimp.runtime.callbacks import raise_pending

    raise_pending()
    raise RuntimeError("the compiled program failed")


@cache
def _routine_address(function: Function) -> int:
    """Threads may race here, and the cache keeps only one's answer, so it cannot be what keeps the code loaded."""
    return jit.load_for_good(jit.to_object(lower_routine(function, jit.host()), jit.host()), "routine0")


def _address_of(item: Linked) -> int:
    if isinstance(item, Symbol):
        return item.address()
    return item.value.ctypes.data if isinstance(item, Table) else _routine_address(item)


def load_kernel(
    code: bytes,
    program: Program,
    environment: Sequence[Linked],
    inputs: Sequence[ArrayType],
    outputs: Sequence[ArrayType],
) -> Callable[..., Any]:
    library, converter = jit.load(code, "kernel"), Converter(inputs)
    results = [*outputs, *(type_ for type_ in inputs if type_.is_ref)]
    results += [_TOKEN] * (len(program.function.body.params) - program.num_args - len(results))
    entry = make_entry(
        kernel=library["kernel"],
        env=[parallel_for_address(), *map(_address_of, environment)],
        scratch_bytes=program.memory.total_bytes(num_threads()),
        args=converter.specs,
        results=[array_spec(type_) for type_ in results],
        is_brief=program.is_brief,
        convert=converter,
        fail=_raise_callback_error,
        keep_alive=(library, environment),
    )
    is_plain = len(results) == len(outputs) and not any(is_key(type_.dtype) for type_ in outputs)
    return entry if is_plain else _with_jax_values(entry, inputs, results, len(outputs))


def with_captured_refs(call: Callable[..., Any], num_args: int, refs: Sequence[Any]) -> Callable[..., Any]:
    """Passes the refs that a program closed over, after the caller's arguments."""

    def closure(*args: Any) -> Any:
        if len(args) != num_args:
            raise TypeError(f"the program takes {num_args} arguments, but was given {len(args)}")
        return call(*args, *refs)

    return closure


def _with_jax_values(
    entry: Callable[..., Any], inputs: Sequence[ArrayType], results: Sequence[ArrayType], num_outputs: int
) -> Callable[..., Any]:
    """Wraps keys, writes refs back and drops the token."""
    import jax

    from jaxsimp.frontend.expansion import key_impl

    refs = [position for position, type_ in enumerate(inputs) if type_.is_ref]
    impls = [key_impl(key_tag(type_.dtype)) if is_key(type_.dtype) else None for type_ in results]

    def call(*args: Any) -> Any:
        for position in refs:
            if position < len(args) and not isinstance(args[position], jax.Ref):
                given = type(args[position]).__name__
                raise TypeError(f"argument {position} is a {given}, but the program takes {inputs[position]}")
        if len(args) == len(inputs) and len({id(args[position]) for position in refs}) < len(refs):
            raise ValueError("a ref is passed twice, or is both passed and closed over")
        arrays = entry(*args) if len(results) != 1 else (entry(*args),)
        values = [jax.random.wrap_key_data(array, impl=impl) if impl else array for array, impl in zip(arrays, impls)]
        for position, value in zip(refs, values[num_outputs:]):
            args[position][...] = value
        return values[0] if num_outputs == 1 else tuple(values[:num_outputs])

    return call
