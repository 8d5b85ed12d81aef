"""The double's device array, and the rules by which NumPy does its work."""

import json
import weakref
from functools import partialmethod, reduce

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.backend.double.api import TABLE

API = json.loads(TABLE.read_text())

# Sums in another order, and functions that IEEE 754 does not pin to the last bit.
_ROUNDED_DIFFERENTLY = {
    *("sum", "mean", "average", "std", "var", "prod", "cumsum", "cumprod", "nansum", "nanmean", "trace"),
    *("matmul", "dot", "vdot", "inner", "einsum", "tensordot", "percentile", "quantile", "interp", "cross"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "power", "hypot", "cbrt", "sin", "cos", "tanh", "arctan2"),
}
_TAKE_HOST_ARRAYS = {"array", "asarray", "asanyarray"}
_TAKE_SEQUENCES = {"concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"}
_ARRAY_PARAMETERS = {"a", "b", "x", "v", "m", "ary", "arr", "array", "condition", "weights", "xp", "fp", "out"}
_ATOMIC = "CuPy's {} is made of atomics, so its result would vary from run to run."
_SCALARS = (bool, int, float, complex, np.bool_, np.number)


class Meter:
    """Transfers are listed by their size in bytes."""

    def __init__(self):
        self._held = {}
        self.held_bytes = 0
        self.reset()

    def reset(self):
        self.uploads, self.downloads, self.launches = [], [], []
        self.operations, self.peak_bytes = 0, self.held_bytes

    def hold(self, values):
        while isinstance(values.base, np.ndarray):
            values = values.base
        if id(values) not in self._held:
            self._held[id(values)] = weakref.finalize(values, self._release, id(values), values.nbytes)
            self.held_bytes += values.nbytes
            self.peak_bytes = max(self.peak_bytes, self.held_bytes)

    def _release(self, key, size):
        del self._held[key]
        self.held_bytes -= size


meter = Meter()


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100
    __slots__ = ("_values",)

    def __init__(self, values):
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values = values
        meter.hold(values)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags", "T", "mT", "real"):
            return _wrap(getattr(self._values, name))
        raise AttributeError(f"CuPy's ndarray has no {name!r}")

    def get(self):
        meter.downloads.append(self.nbytes)
        return self._values.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __repr__(self):
        return f"device {self._values!r}"

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __pow__(self, power):
        return np.square(self) if isinstance(power, int) and power == 2 else np.power(self, power)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __reduce__(self):
        raise TypeError("A device array must not be pickled: the process that loads it may have no GPU.")

    def __getitem__(self, index):
        index = _index(index)
        # With the ellipsis a single element is a view, as it is in CuPy.
        return _wrap(self._values[index if any(part is ... for part in index) else (*index, ...)])

    def __setitem__(self, index, value):
        meter.operations += 1
        self._values[_index(index)] = _operand(value)

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return call_ufunc(ufunc, method, *inputs, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        name = ".".join([*function.__module__.split(".")[1:], function.__name__])
        return call(name, *arguments, **keywords) if name in API else NotImplemented

    def _method(self, name, *arguments, **keywords):
        return call(name, self, *arguments, **keywords)


for _name in API:
    if _name.startswith("ndarray.") and _name[8:] not in vars(ndarray):
        setattr(ndarray, _name[8:], partialmethod(ndarray._method, _name))


def call(name, *arguments, **keywords):
    """CuPy's function of this dotted name."""
    function, short = reduce(getattr, name.split("."), np), name.rpartition(".")[2]
    if API[name] is None:
        return call_ufunc(function, "__call__", *arguments, **keywords)
    named = _bind(name, arguments[name.startswith("ndarray.") :], keywords)
    if short in _TAKE_HOST_ARRAYS:
        return _convert(function, *arguments, **keywords)
    if short == "einsum" and set(keywords) - {"dtype", "optimize"}:
        raise TypeError("CuPy's einsum takes only `dtype` and `optimize`.")
    if short == "bincount" and named.get("weights") is not None:
        raise TypeError(_ATOMIC.format("bincount"))
    operands = [value for key, value in named.items() if key in _ARRAY_PARAMETERS and value is not None]
    if short == "where":
        operands = [arguments[0], *(_wrap(np.asarray(_operand(value))) for value in arguments[1:])]
    for operand in arguments[0] if short in _TAKE_SEQUENCES else operands:
        if not isinstance(operand, ndarray):
            raise TypeError(f"cupy.{name} needs a device array, not {type(operand)}")
    meter.operations += 1
    result = function(*_unwrap(arguments), **{key: _unwrap(value) for key, value in keywords.items()})
    if short in ("empty", "empty_like"):
        result.fill(np.nan if result.dtype.kind in "fc" else 113)
    return _wrap(_spoil(result) if short in _ROUNDED_DIFFERENTLY or name.startswith(("linalg.", "fft.")) else result)


def call_ufunc(ufunc, method, *inputs, **keywords):
    name = ufunc.__name__
    supported = {"reduce": ("add", "multiply"), "accumulate": ("add", "multiply"), "reduceat": ("add",)}
    if name not in API or name not in supported.get(method, [name]):
        raise NotImplementedError(f"CuPy has no {name}.{method}")
    if (
        unknown := set(keywords)
        - {"out", "dtype", "casting"}
        - ({"axis", "keepdims"} if method in supported else set())
    ):
        raise TypeError(f"Wrong arguments {unknown} for cupy.{name}")
    out = keywords.get("out")
    out = out[0] if isinstance(out, tuple) else out
    if out is not None:
        keywords["out"] = _operand(out)
    if method == "at":
        if inputs[0].dtype.kind == "f" and name == "add":
            raise TypeError(_ATOMIC.format("add.at"))
        values = _operand(inputs[0]), _index(inputs[1]), *map(_operand, inputs[2:])
    else:
        values = (_operand(inputs[0]), *_unwrap(inputs[1:])) if method in supported else map(_operand, inputs)
    meter.operations += 1
    with np.errstate(all="ignore"):
        result = getattr(ufunc, method)(*values, **keywords)
    if name in _ROUNDED_DIFFERENTLY or method in supported:
        result = _spoil(result)
    return _wrap(result) if out is None else out


def _bind(name, arguments, keywords):
    parameters = [parameter for parameter in API[name].split() if parameter != "/"]
    starred = [index for index, parameter in enumerate(parameters) if parameter.startswith("*")]
    positional = parameters[: starred[0]] if starred else parameters
    is_variadic = any(parameter.count("*") == 1 and parameter != "*" for parameter in parameters)
    unknown = set() if any("**" in parameter for parameter in parameters) else set(keywords) - set(parameters)
    if unknown or (len(arguments) > len(positional) and not is_variadic):
        raise TypeError(f"cupy.{name} takes only ({', '.join(parameters)})")
    return dict(zip(positional, arguments, strict=False)) | keywords


def _convert(function, source, *arguments, **keywords):
    if isinstance(source, ndarray):
        result = function(source._values, *arguments, **keywords)
        return source if result is source._values else ndarray(result)
    if isinstance(source, list | tuple) and source and all(isinstance(part, ndarray) for part in source):
        return ndarray(function(_unwrap(source), *arguments, **keywords))
    result = function(source, *arguments, **keywords).copy(order="K")
    meter.uploads.append(result.nbytes)
    return ndarray(result)


def _operand(value):
    if isinstance(value, ndarray):
        return value._values
    if not isinstance(value, _SCALARS):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _index(index):
    """CuPy uploads host indices by itself."""
    parts = index if isinstance(index, tuple) else (index,)
    meter.uploads += [np.asarray(part).nbytes for part in parts if isinstance(part, np.ndarray | list)]
    meter.operations += any(isinstance(part, np.ndarray | list | ndarray) for part in parts)
    return tuple(part._values if isinstance(part, ndarray) else part for part in parts)


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_unwrap, value))
    return value._values if isinstance(value, ndarray) else value


def _wrap(value):
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _spoil(result):
    if not isinstance(result, np.ndarray | np.generic) or result.dtype.kind != "f":
        return result
    result = np.asarray(result)
    # A result that is a view would spoil its source too.
    result = result if result.base is None else result.copy()
    result.view(f"i{result.itemsize}")[...] &= -2
    return result
