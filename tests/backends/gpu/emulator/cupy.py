"""A stand-in for CuPy over host memory. It offers only what CuPy 14 does, and refuses what that
refuses: above all, to mix host and device arrays, or to become a NumPy array unasked.
"""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np

_DLPACK_CUDA = 2


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, cells):
        self._cells = np.asarray(cells)

    shape = property(lambda self: self._cells.shape)
    dtype = property(lambda self: self._cells.dtype)
    ndim = property(lambda self: self._cells.ndim)
    size = property(lambda self: self._cells.size)
    nbytes = property(lambda self: self._cells.nbytes)
    T = property(lambda self: ndarray(self._cells.T))
    data = property(lambda self: SimpleNamespace(ptr=self._cells.ctypes.data))
    flags = property(lambda self: _Flags(self._cells.flags.c_contiguous))
    __cuda_array_interface__ = property(lambda self: self._cells.__array_interface__)

    def get(self):
        return self._cells.copy()

    def set(self, host):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"Only a numpy.ndarray of {self.dtype} can be set.")
        if host.shape != self.shape or not self._cells.flags.forc:
            raise ValueError("Shape mismatch, or not contiguous.")
        self._cells[...] = host

    def fill(self, value):
        self._cells.fill(_operand(value))

    def astype(self, dtype):
        return ndarray(self._cells.astype(dtype))

    def copy(self):
        return ndarray(self._cells.copy())

    def view(self):
        return ndarray(self._cells.view())

    def reshape(self, *shape):
        return ndarray(self._cells.reshape(*shape))

    def sum(self, axis=None):
        return ndarray(self._cells.sum(axis))

    def max(self, axis=None):
        return ndarray(self._cells.max(axis))

    def argmin(self, axis=None):
        return ndarray(self._cells.argmin(axis))

    def __len__(self):
        return len(self._cells)

    def __float__(self):
        return float(self._cells)

    def __bool__(self):
        return bool(self._cells)

    def __getitem__(self, index):
        return ndarray(self._cells[_index(index)])

    def __setitem__(self, index, value):
        # CuPy uploads a host value only when it scatters through an array of indices.
        if isinstance(_index(index), np.ndarray):
            value = asarray(value)
        self._cells[_index(index)] = _operand(value)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        if (ufunc, method) == (np.add, "at"):
            return np.add.at(*map(_operand, inputs))
        if method != "__call__":
            return NotImplemented
        target = out and _device_cells(out[0])
        result = ufunc(*map(_operand, inputs), out=target)
        return out[0] if out else ndarray(result)

    def __array_function__(self, function, types, args, kwargs):
        twin = getattr(sys.modules[__name__], function.__name__, None)
        return twin(*args, **kwargs) if twin else NotImplemented

    def __dlpack_device__(self):
        return _DLPACK_CUDA, 0

    def __dlpack__(self, **options):
        return self._cells

    def __reduce__(self):
        raise TypeError("Unpickling this would need a GPU.")


class _Flags:
    __slots__ = ("c_contiguous",)

    def __init__(self, c_contiguous):
        self.c_contiguous = c_contiguous


def _device_cells(array):
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    return array._cells


def _operand(value):
    return value if np.isscalar(value) else _device_cells(value)


def _index(index):
    return index._cells if isinstance(index, ndarray) else index


def empty(shape, dtype):
    """Memory from CuPy's pool holds anything: here, NaN or -1."""
    cells = np.empty(shape, dtype)
    cells.view(np.uint8).fill(255)
    return ndarray(cells)


def zeros(shape, dtype):
    return ndarray(np.zeros(shape, dtype))


def full(shape, value, dtype):
    return ndarray(np.full(shape, value, dtype))


def asarray(array):
    if isinstance(array, ndarray):
        return array
    if hasattr(array, "__cuda_array_interface__"):
        interface = array.__cuda_array_interface__
        return ndarray(SimpleNamespace(__array_interface__=interface, owner=array))
    host = np.asarray(array)
    if host.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    return ndarray(host.astype(host.dtype.newbyteorder("="), order="A"))


def from_dlpack(array):
    if array.__dlpack_device__()[0] != _DLPACK_CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return ndarray(array.__dlpack__(stream=1))


def ascontiguousarray(array):
    return ndarray(np.ascontiguousarray(_device_cells(array)))


def argsort(array, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return ndarray(_device_cells(array).argsort(kind="stable"))


def sort(array, axis=-1):
    return ndarray(np.sort(_device_cells(array), axis))


def einsum(subscripts, *operands):
    return ndarray(np.einsum(subscripts, *map(_device_cells, operands)))


def allclose(one, other, rtol=1e-5, atol=1e-8):
    return ndarray(np.allclose(_device_cells(one), _device_cells(other), rtol, atol))


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


def with_device(kernel):
    """This module, with the calls that find a device and compile for it."""
    properties = {"name": b"Emulator", "totalGlobalMem": 1 << 33, "major": 9}
    module = ModuleType("cupy")
    vars(module).update({name: value for name, value in globals().items() if name[0] != "_"})
    module.RawModule = lambda *, code, options: SimpleNamespace(get_function=kernel)
    module.cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            driverGetVersion=lambda: 13000,
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            deviceSynchronize=lambda: None,
            getDeviceProperties=lambda index: properties | {"multiProcessorCount": 1},
        ),
    )
    return module
