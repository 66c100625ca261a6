"""Brings the many ways to call a function of `keras.ops` down to the one that layers and `KerasOp` take."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from tfjs_keras.layers.rule import Refusal
from tfjs_keras.model import Tensor

if TYPE_CHECKING:
    from tfjs_keras.lowering import Call

EVERYTHING = {"slice": [None, None, None]}


def simplify(call: Call, args: list[Any]) -> Tensor | list[Tensor] | None:
    """The same result from simpler calls, or None if this call is as simple as can be."""
    op, x = call.config["op"], call.x
    match op, args[1:]:
        case "transpose", [axes] if axes is None or min(axes) < 0:
            return call.op(op, x, [axis % x.rank for axis in axes or range(x.rank - 1, -1, -1)])
        case "swapaxes" | "moveaxis", [source, destination]:
            marker = np.empty(range(x.rank))  # The size of each axis is its index, and the first size is 0.
            return call.op("transpose", x, list(getattr(np, op)(marker, source, destination).shape))
        case "expand_dims", [list(axes)]:
            for axis in call.axes(axes, x.rank + len(axes)):
                x = call.op(op, x, axis)
            return x
        case "squeeze", [None | list() as axes]:
            ones = [axis for axis, size in enumerate(x.shape) if size == 1]
            for axis in reversed(ones if axes is None else call.axes(axes)):
                x = call.op(op, x, axis)
            return x
        case "stack", [axis]:
            return call.op("concatenate", [call.op("expand_dims", part, axis) for part in args[0]], axis)
        case "split", [sections, axis]:
            if isinstance(sections, int):
                size = call.size(x, axis)
                sections = list(range(0, size, size // sections))[1:]
            return [call.slice(x, axis, start, stop) for start, stop in pairwise([None, *sections, None])]
        case "unstack", [_, axis]:
            return [call.op("get_item", x, [*[EVERYTHING] * (axis % x.rank), i]) for i in range(call.size(x, axis))]
        case "get_item", [keys] if "..." in keys:
            at = keys.index("...")
            rest = x.rank - sum(key is not None for key in keys) + 1
            return call.op(op, x, [*keys[:at], *[EVERYTHING] * rest, *keys[at + 1 :]])
        case "take", [int(index), axis]:
            return call.op("get_item", x, [*[EVERYTHING] * (axis % x.rank), index])
        case "take", [indices, _] if args[0] is not x or isinstance(indices, Tensor) or np.ndim(indices) != 1:
            raise Refusal("take converts only with one list of constant indices")
        case "pad", [widths, mode, value] if np.shape(widths) != (x.rank, 2):
            return call.op(op, x, np.broadcast_to(widths, (x.rank, 2)).tolist(), mode, value)
        case "pad", [_, mode, _] if mode not in ("constant", "reflect", "symmetric"):
            raise Refusal(f"padding has the unknown mode {mode}")
        case "tile", [repeats] if np.shape(repeats) != (x.rank,):
            if np.size(repeats) > x.rank:
                return call.op(op, call.op("expand_dims", x, 0), repeats)
            return call.op(op, x, [1] * (x.rank - np.size(repeats)) + np.ravel(repeats).tolist())
        case "repeat", [times, _] if not isinstance(times, int):
            raise Refusal("repeat converts only with one count for all elements")
        case "softmax" | "log_softmax", [axis] if not isinstance(axis, int):
            raise Refusal(f"{op} converts only along one axis")
        case "matmul", [Tensor() as b] if isinstance(args[0], list) and np.ndim(args[0]) == 1 and b.rank > 2:
            return call.op("squeeze", call.op(op, [args[0]], b), -2)
        case "normalize", [axis, order, epsilon]:
            return _normalize(call, axis, order, epsilon or 1e-7)
    return None


def _normalize(call: Call, axis: Any, order: int, epsilon: float) -> Tensor:
    x = call.x
    if order == 2:
        squares = call.op("sum", call.op("square", x), axis, True)
        return call.op("multiply", x, call.op("rsqrt", call.op("maximum", squares, epsilon**2)))
    total = call.op("sum", call.op("power", call.op("absolute", x), float(order)), axis, True)
    return call.op("divide", x, call.op("maximum", call.op("power", total, 1 / order), epsilon))
