"""Runs an op or a function both in libtensord and in real TensorFlow, and compares them.

    runtime.check("ConcatV2", [[a, b], np.int32(0)])
    runtime.check("Sum", [x, axes], {"keep_dims": True}, rtol=1e-5)
    runtime.check("Twice", [x], functions=[serialized_function_def])

An input is a numpy array or scalar, or a list of those where the op takes a list. Strings are
arrays of bytes objects. Leave out the attributes that the inputs decide. A dtype is numpy's, a
shape is a tuple, and a tensor is an array.
"""

import contextlib
import ctypes as c
import pickle
import select
import subprocess

import ml_dtypes
import numpy as np
from harness import BUILD, ROOT, TIMEOUT


def quantized(name, base):
    return np.dtype([(name, base)])


DTYPES = {
    number: np.dtype(dtype)
    for number, dtype in {
        1: np.float32,
        2: np.float64,
        3: np.int32,
        4: np.uint8,
        5: np.int16,
        6: np.int8,
        7: object,
        8: np.complex64,
        9: np.int64,
        10: np.bool_,
        11: quantized("qint8", np.int8),
        12: quantized("quint8", np.uint8),
        13: quantized("qint32", np.int32),
        14: ml_dtypes.bfloat16,
        15: quantized("qint16", np.int16),
        16: quantized("quint16", np.uint16),
        17: np.uint16,
        18: np.complex128,
        19: np.float16,
        22: np.uint32,
        23: np.uint64,
        24: ml_dtypes.float8_e5m2,
        25: ml_dtypes.float8_e4m3fn,
        26: ml_dtypes.float8_e4m3fnuz,
        27: ml_dtypes.float8_e4m3b11fnuz,
        28: ml_dtypes.float8_e5m2fnuz,
        29: ml_dtypes.int4,
        30: ml_dtypes.uint4,
    }.items()
}
NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
INVALID_ARGUMENT, NOT_FOUND, RESOURCE_EXHAUSTED, UNIMPLEMENTED = 3, 5, 8, 12
NONE, STRING, INT, FLOAT, BOOL, TYPE, SHAPE, TENSOR = range(8)


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(f"code {code}: {message}")
        self.code, self.message = code, message


def struct(base=c.Structure, /, **fields):
    return type("struct", (base,), {"_fields_": list(fields.items())})


Dims = c.POINTER(c.c_int64)
View = struct(
    name=c.c_char_p, dtype=c.c_int, rank=c.c_size_t, dims=Dims, data=c.c_void_p, size=c.c_uint64
)
String = struct(data=c.POINTER(c.c_char), size=c.c_size_t)
ShapeValue = struct(rank=c.c_int64, dims=Dims)
TensorValue = struct(view=c.POINTER(View), proto=String)
Value = struct(
    c.Union,
    string=String,
    integer=c.c_int64,
    real=c.c_float,
    boolean=c.c_bool,
    type=c.c_int,
    shape=ShapeValue,
    tensor=TensorValue,
)
Attr = struct(
    name=c.c_char_p, kind=c.c_int, is_list=c.c_bool, count=c.c_size_t, values=c.POINTER(Value)
)
Attrs = struct(items=c.POINTER(Attr), count=c.c_size_t)
ExecutorOptions = struct(
    struct_size=c.c_size_t,
    registry=c.c_void_p,
    allocator=c.c_void_p,
    threads=c.c_uint,
    max_call_depth=c.c_uint,
)
FunctionOptions = struct(
    struct_size=c.c_size_t,
    library=c.c_void_p,
    name=c.c_char_p,
    attrs=Attrs,
    arg_types=c.POINTER(c.c_int),
    arg_count=c.c_size_t,
)


def c_array(kind, items):
    return (kind * len(items))(*items)


def flatten(inputs):
    lists = (item if isinstance(item, list) else [item] for item in inputs)
    return [array for items in lists for array in items]


def as_arrays(inputs):
    return [as_arrays(item) if isinstance(item, list) else np.asarray(item) for item in inputs]


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def content(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join([*(varint(len(text)) for text in array.flat), *array.flat])


def view_of(array, keep):
    data = content(array)
    keep += [c.create_string_buffer(data), c_array(c.c_int64, array.shape)]
    return View(None, NUMBERS[array.dtype], array.ndim, keep[-1], c.addressof(keep[-2]), len(data))


def value_of(value, keep):
    if isinstance(value, (bool, np.bool_)):
        return BOOL, Value(boolean=bool(value))
    if isinstance(value, (int, np.integer)):
        return INT, Value(integer=int(value))
    if isinstance(value, (float, np.floating)):
        return FLOAT, Value(real=float(value))
    if isinstance(value, (str, bytes)):
        text = value.encode() if isinstance(value, str) else value
        keep.append(c.create_string_buffer(text))
        return STRING, Value(string=String(keep[-1], len(text)))
    if isinstance(value, tuple):
        keep.append(c_array(c.c_int64, value))
        return SHAPE, Value(shape=ShapeValue(len(value), keep[-1]))
    if isinstance(value, np.ndarray):
        keep.append(view_of(value, keep))
        return TENSOR, Value(tensor=TensorValue(c.pointer(keep[-1])))
    return TYPE, Value(type=NUMBERS[np.dtype(value)])


def attr_of(name, value, keep):
    is_list = isinstance(value, list)
    pairs = [value_of(item, keep) for item in (value if is_list else [value])]
    values = c_array(Value, [value for _, value in pairs])
    return Attr(name.encode(), pairs[0][0] if pairs else NONE, is_list, len(pairs), values)


class Library:
    """Our side. A budget turns a request for absurd amounts of memory into an error."""

    def __init__(self, budget=1 << 30):
        self.c = c.CDLL(str(BUILD / "lib" / "libtensord.so"))
        self.c.td_tensor_view.restype = View
        self.c.td_pool_allocator.restype = c.c_void_p
        self.c.td_call_frame_retval_count.restype = c.c_size_t
        self.owned = contextlib.ExitStack()
        pool = self.create(self.owned, "td_pool_create", "td_pool_destroy", c.c_size_t(budget))
        self.registry = self.create(self.owned, "td_registry_create", "td_registry_destroy")
        options = ExecutorOptions(
            c.sizeof(ExecutorOptions), self.registry, self.c.td_pool_allocator(pool)
        )
        self.executor = self.create(
            self.owned, "td_executor_create", "td_executor_destroy", c.byref(options)
        )

    def close(self):
        self.owned.close()

    def call(self, function, *arguments):
        error = c.create_string_buffer(1024)
        if code := getattr(self.c, function)(*arguments, error):
            raise Refused(code, error.value.decode())

    def create(self, owner, function, destructor, *arguments):
        result = c.c_void_p()
        self.call(function, *arguments, c.byref(result))
        owner.callback(getattr(self.c, destructor), result)
        return result

    def array(self, tensor):
        view = self.c.td_tensor_view(tensor)
        dtype, shape = DTYPES[view.dtype], view.dims[: view.rank]
        if dtype.kind != "O":
            return np.frombuffer(c.string_at(view.data, view.size), dtype).reshape(shape)
        result = np.empty(shape, object)
        strings = (String * result.size)()
        self.call("td_strings_unpack", c.byref(view), strings)
        result.reshape(-1)[:] = [string.data[: string.size] for string in strings]
        return result

    def function(self, owner, name, arrays, attrs, functions):
        library = self.create(owner, "td_library_create", "td_library_release", None)
        for function in functions:
            self.call("td_library_add", library, function, c.c_size_t(len(function)))
        keep = []
        items = c_array(Attr, [attr_of(key, value, keep) for key, value in attrs.items()])
        types = c_array(c.c_int, [NUMBERS[array.dtype] for array in arrays])
        size, attrs = c.sizeof(FunctionOptions), Attrs(items, len(items))
        options = FunctionOptions(size, library, name.encode(), attrs, types, len(types))
        return self.create(
            owner, "td_function_create", "td_function_release", self.executor, c.byref(options)
        )

    def tensor(self, owner, array):
        keep = []
        view = view_of(array, keep)
        return self.create(owner, "td_tensor_create", "td_tensor_release", None, c.byref(view))

    def run(self, name, inputs, attrs=None, functions=()):
        """Returns the outputs, with lists flattened, or raises Refused."""
        arrays = flatten(as_arrays(inputs))
        with contextlib.ExitStack() as owner:
            function = self.function(owner, name, arrays, attrs or {}, functions)
            frame = self.create(
                owner, "td_function_create_frame", "td_call_frame_destroy", function
            )
            args = c_array(c.c_void_p, [self.tensor(owner, array) for array in arrays])
            self.call("td_call_frame_set_args", frame, args, c.c_size_t(len(args)))
            self.call("td_function_run", function, frame)
            results = (c.c_void_p * self.c.td_call_frame_retval_count(frame))()
            self.call("td_call_frame_get_retvals", frame, results)
            for result in results:
                owner.callback(self.c.td_tensor_release, c.c_void_p(result))
            return [self.array(c.c_void_p(result)) for result in results]


class TensorFlow:
    """Its side, in a child process. That starts again if some input has crashed it."""

    def __init__(self, python, log):
        self.command, self.log = [python, "-B", ROOT / "tests/tensorflow/reference.py"], log
        self.process = None

    def close(self):
        if self.process:
            with contextlib.suppress(BrokenPipeError), self.process as process:
                process.kill()
        self.process = None

    def ask(self, *request):
        if not self.process:
            with self.log.open("wb") as log:
                pipe = subprocess.PIPE
                self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, stderr=log)
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            if not select.select([self.process.stdout], [], [], TIMEOUT)[0]:
                raise TimeoutError
            code, reply = pickle.load(self.process.stdout)
        except (EOFError, OSError) as error:
            self.close()
            last_words = self.log.read_text(errors="replace")[-3000:]
            raise AssertionError(f"TensorFlow died of {request}:\n{last_words}") from error
        if code:
            raise Refused(code, reply)
        return reply

    def run(self, name, inputs, attrs=None, functions=()):
        """As Library.run."""
        if functions:
            return self.ask("run_function", name, as_arrays(inputs), attrs or {}, list(functions))
        return self.ask("run_op", name, as_arrays(inputs), attrs or {})

    def evaluate(self, source, **variables):
        """Runs Python that has tf and np, and returns what it leaves in `result`."""
        return self.ask("evaluate", source, variables)


def assert_same(ours, theirs, rtol=0, atol=0):
    """With no tolerance, even the signs of zeros must agree. All NaNs are alike."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if content(ours) == content(theirs):
        return
    if "float" not in ours.dtype.name and ours.dtype.kind != "c":
        np.testing.assert_array_equal(ours, theirs)
        return
    with np.errstate(all="ignore"):
        wide = np.complex128 if ours.dtype.kind == "c" else np.float64
        ours, theirs = ours.astype(wide), theirs.astype(wide)
        np.testing.assert_allclose(ours, theirs, rtol, atol)
    if not rtol and not atol:
        zeros = theirs == 0
        np.testing.assert_array_equal(np.signbit(ours[zeros].real), np.signbit(theirs[zeros].real))


def outcome(side, *request):
    try:
        return side.run(*request)
    except Refused as refusal:
        return refusal


class Runtime:
    def __init__(self, ours, theirs):
        self.ours, self.theirs = ours, theirs

    def check(self, name, inputs, attrs=None, *, functions=(), rtol=0, atol=0):
        """Both must give the same outputs, which this returns; or both refuse, and it returns None.

        Pair it with an assertion about that, lest a mistake in a test make both refuse everything.
        """
        request = name, inputs, attrs, functions
        ours, theirs = outcome(self.ours, *request), outcome(self.theirs, *request)
        try:
            if isinstance(ours, Refused) or isinstance(theirs, Refused):
                assert type(ours) is type(theirs), f"ours: {ours!r}\nTensorFlow's: {theirs!r}"
                return None
            for pair in zip(ours, theirs, strict=True):
                assert_same(*pair, rtol, atol)
        except AssertionError as error:
            raise AssertionError(f"{name}({inputs!r}, {attrs!r}):\n{error}") from None
        return ours

    def agree(self, *arguments, **options):
        """As check, but neither may refuse."""
        results = self.check(*arguments, **options)
        if results is None:
            self.ours.run(*arguments, functions=options.get("functions", ()))
        return results

    def refuse(self, name, inputs, attrs=None, *, match="", functions=()):
        """Both must refuse, and our message must contain `match`."""
        assert self.check(name, inputs, attrs, functions=functions) is None, "both accept it"
        assert match in outcome(self.ours, name, inputs, attrs, functions).message
