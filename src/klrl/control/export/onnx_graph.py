"""A controller as an ONNX graph in double precision. It needs klrl's `onnx` extra."""

import math
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from klrl import kernels
from klrl._checks import Array
from klrl.control.export.controller import FAR, Controller, columns_read, inverse_lengths
from klrl.kernels import Kernel
from klrl.kernels.base import Product, Sum
from klrl.runtime import __version__

_OPSET, _IR_VERSION = 17, 8
_DOUBLE = TensorProto.DOUBLE

Tensor: TypeAlias = str  # its name in the graph


class _Graph:
    """`graph("Add", x, 1.0)` adds a node and names its result. Numbers become constants."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> Tensor:
        if operator in ("Mul", "Div") and _is_nearly_one(inputs[1]):
            # ONNX Runtime would drop this node, so the constant is doubled, and that is undone.
            undone = self("Mul", inputs[0], 0.5 if operator == "Mul" else 2.0)
            inputs = undone, 2 * inputs[1]
        name = name or f"{operator.lower()}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def product(self, x: Tensor, matrix: Array) -> Tensor:
        """ONNX Runtime would fold a factor next to a MatMul into a single-precision attribute."""
        return self("Gemm", x, matrix)

    def count(self, flags: Tensor, axis: int, keepdims: int) -> Tensor:
        return self("ReduceSum", self("Cast", flags, to=_DOUBLE), [axis], keepdims=keepdims)

    def _constant(self, value: Any) -> Tensor:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _is_nearly_one(value: Any) -> bool:
    """Whether it is one constant that is not 1, but may round to 1 in single precision."""
    return not isinstance(value, str) and np.size(value) == 1 and 0 < np.abs(value - 1).max() < 1e-7


def onnx_model(controller: Controller, description: list[str]) -> bytes:
    graph, actions, memory = _Graph(), controller.interface.actions, controller.memory
    observed = "observation"
    if normaliser := controller.normaliser:
        observed = graph("Div", graph("Sub", observed, normaliser.mean), normaliser.deviation)
    # x − x sums to 0 for a finite row, and to NaN for any other.
    fault = graph("ReduceSum", graph("Sub", observed, observed), [1])
    is_sound = graph("Equal", fault, 0.0)
    limited = observed  # as the memory sees it
    if memory.limits is not None:
        limited = graph("Min", graph("Max", observed, memory.limits[0]), memory.limits[1])
    taps = _recall(graph, controller, limited)
    x = graph("Concat", observed, *taps, axis=1)
    f = _function(graph, controller, x)
    if actions.count:
        if legal := _legal(graph, controller, observed):
            f = graph("Where", legal, f, -math.inf)
            is_sound = graph("And", is_sound, graph("Greater", graph.count(legal, 1, 1), 0.0))
        best = graph("ArgMax", f, axis=1, keepdims=0)
        action = graph("Gather", controller.choices, best)
        is_best = graph("Equal", graph("Unsqueeze", best, [1]), np.arange(actions.count))
        applied = graph("Cast", is_best, to=_DOUBLE)
    else:
        action = applied = graph("Min", graph("Max", f, actions.low), actions.high)
    with_flag = np.pad(memory.transition, [(0, 0), (1, 0)])
    carried = graph.product(graph("Concat", limited, *taps, applied, axis=1), with_flag)
    carried = graph("Add", carried, np.eye(1, 1 + memory.size))
    graph("Where", is_sound, action, math.nan, name="action")
    graph("Where", is_sound, carried, "memory", name="next_memory")

    inputs = [_batch("observation", memory.observed), _batch("memory", 1 + memory.size)]
    if controller.masked:
        inputs.append(_batch("legal", actions.count, TensorProto.BOOL))
    outputs = [_batch("action", controller.action_size), _batch("next_memory", 1 + memory.size)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="klrl",
        producer_version=__version__,
        doc_string="\n\n".join(description),
    )
    return bytes(model.SerializeToString())


def _batch(name: str, width: int, kind: int = _DOUBLE) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", width])


def _recall(graph: _Graph, controller: Controller, observed: Tensor) -> list[Tensor]:
    """The remembered values, if there are any."""
    if not (memory := controller.memory).size:
        return []
    carried = graph("Gather", "memory", np.arange(1, 1 + memory.size), axis=1)
    values = graph("Add", carried, graph.product(observed, memory.coupling))
    is_start = graph("Equal", graph("Gather", "memory", [0], axis=1), 0.0)
    return [graph("Where", is_start, memory.initial, values)]


def _function(graph: _Graph, controller: Controller, x: Tensor) -> Tensor:
    function, metric = controller.function, controller.function.scaler.metric
    centred = graph("Sub", x, function.scaler.centre)
    no_slopes = np.zeros((metric.shape[1], len(function.offset)))  # they give f its batch size
    linear = graph.product(centred, function.slopes if function.slopes.size else no_slopes)
    f = graph("Add", linear, function.offset)
    if not function.size:
        return f
    z = graph("Mul", centred, metric) if len(metric) == 1 else graph.product(centred, metric)
    similarities = _kernel(graph, controller.kernel, z, function.points)
    return graph("Add", f, graph.product(similarities, function.coefficients))


def _legal(graph: _Graph, controller: Controller, observed: Tensor) -> Tensor | None:
    given = "legal" if controller.masked else None
    if not (mask := controller.observed_mask):
        return given
    forbids = graph("Equal", graph("Gather", observed, mask.columns, axis=1), 1.0 * mask.forbidding)
    allowed = graph("Equal", graph.count(forbids, 2, 0), 0.0)
    return graph("And", allowed, given) if given else allowed


def _kernel(graph: _Graph, kernel: Kernel, z: Tensor, points: Array) -> Tensor:
    """The kernel's values (batch × points)."""
    if isinstance(kernel, Sum | Product):
        parts = (_kernel(graph, part, z, points) for part in (kernel.k1, kernel.k2))
        return graph("Add" if isinstance(kernel, Sum) else "Mul", *parts)
    if isinstance(kernel, kernels.Constant):
        return graph("Add", graph.product(z, 0 * points.T), kernel.variance)
    profile = _profile(graph, kernel, _sum_over_columns(graph, kernel, z, points))
    return graph("Mul", profile, kernel.params["variance"])


def _sum_over_columns(graph: _Graph, kernel: Kernel, z: Tensor, points: Array) -> Tensor:
    columns = columns_read(kernel, points.shape[1])
    x, y = graph("Gather", z, columns, axis=1), points[:, columns]
    if isinstance(kernel, kernels.Linear | kernels.Polynomial):
        return graph.product(x, y.T)
    pairs = graph("Unsqueeze", x, [1]), y  # they broadcast to batch × points × columns
    if isinstance(kernel, kernels.Delta):
        return graph.count(graph("Not", graph("Equal", *pairs)), 2, 0)
    gaps = graph("Sub", *pairs)
    if isinstance(kernel, kernels.Periodic):
        gaps = graph("Sin", graph("Mul", gaps, math.pi / kernel.period))
    gaps = graph("Mul", gaps, inverse_lengths(kernel, points.shape[1]))
    return graph("ReduceSum", graph("Mul", gaps, gaps), [2], keepdims=0)


def _profile(graph: _Graph, kernel: Kernel, total: Tensor) -> Tensor:
    match kernel:
        case kernels.RBF():
            return graph("Exp", graph("Mul", total, -0.5))
        case kernels.Matern(nu=nu):
            t = graph("Sqrt", graph("Min", graph("Mul", total, 2 * nu), FAR))
            # 1, 1 + t or 1 + t + t²/3, for ν = 1/2, 3/2 or 5/2.
            slope = graph("Add", graph("Mul", t, (nu > 2) / 3), float(nu > 1))
            factor = graph("Add", graph("Mul", t, slope), 1.0)
            return graph("Mul", factor, graph("Exp", graph("Neg", t)))
        case kernels.RationalQuadratic(alpha=alpha):
            return graph(
                "Exp", graph("Mul", _log1p(graph, graph("Mul", total, 0.5 / alpha)), -alpha)
            )
        case kernels.Periodic():
            return graph("Exp", graph("Mul", total, -2.0))
        case kernels.Polynomial(offset=offset, degree=degree):
            return graph("Pow", graph("Add", total, offset), float(degree))
        case kernels.Linear():
            return total
        case kernels.Delta():
            return graph("Cast", graph("Equal", total, 0.0), to=_DOUBLE)
    raise ValueError(f"this policy cannot be exported: {type(kernel).__name__} has no form in ONNX")


def _log1p(graph: _Graph, t: Tensor) -> Tensor:
    """log(1 + t) for t ≥ 0, which ONNX lacks. It adds back what rounding 1 + t took from t."""
    small = graph("Min", t, 1.0)  # Above 1 the loss does not matter, and t may be infinite.
    rounded = graph("Add", small, 1.0)
    lost = graph("Sub", small, graph("Sub", rounded, 1.0))
    return graph("Add", graph("Log", graph("Add", t, 1.0)), graph("Div", lost, rounded))
