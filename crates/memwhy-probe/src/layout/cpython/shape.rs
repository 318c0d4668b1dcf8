//! The built-in or extension type whose layout an object has.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Dict,
    List,
    Tuple,
    Set,
    Deque,
    CacheWrapper,
    Str,
    Bytes,
    /// `bytearray`, `array.array` and `BytesIO`.
    ByteBuffer,
    Int,
    Type,
    Module,
    Function,
    Cell,
    Frame,
    Generator,
    /// It refers to nothing, yet tells how far a loop has got.
    RangeIterator,
    Traceback,
    Exception,
    Tensor,
    Storage,
    /// The `ctx` of a custom autograd function.
    AutogradContext,
    /// What `grad_fn` returns.
    AutogradWrapper,
    /// A saved tensor on its own, as checkpointing keeps its inputs.
    SavedTensor,
    Array,
    /// An instance of a Python class, or a built-in that needs no special care.
    Plain,
    /// An instance of an extension's type, which may own native memory.
    Opaque,
}

impl Shape {
    pub(super) fn of_native_type(name: &str) -> Option<Self> {
        Some(match name {
            "dict" => Self::Dict,
            "list" => Self::List,
            "tuple" => Self::Tuple,
            "set" | "frozenset" => Self::Set,
            "collections.deque" => Self::Deque,
            "functools._lru_cache_wrapper" => Self::CacheWrapper,
            "str" => Self::Str,
            "bytes" => Self::Bytes,
            "bytearray" | "array.array" | "_io.BytesIO" => Self::ByteBuffer,
            "int" => Self::Int,
            "type" => Self::Type,
            "module" => Self::Module,
            "function" => Self::Function,
            "cell" => Self::Cell,
            "frame" => Self::Frame,
            "generator" | "coroutine" | "async_generator" => Self::Generator,
            "range_iterator" => Self::RangeIterator,
            "traceback" => Self::Traceback,
            "BaseException" => Self::Exception,
            "torch._C.TensorBase" | "torch._C._TensorBase" => Self::Tensor,
            "torch._C.StorageBase" => Self::Storage,
            "torch._C._FunctionBase" => Self::AutogradContext,
            "torch._C._autograd.SavedTensor" => Self::SavedTensor,
            "numpy.ndarray" => Self::Array,
            "numpy.generic" | "datetime.date" | "decimal.Decimal" => Self::Plain,
            "pybind11_object" | "ImagingCore" => Self::Opaque,
            "AccumulateGrad" | "CopySlices" | "CppFunction" => Self::AutogradWrapper,
            _ if name.contains("Backward") && !name.contains('.') => Self::AutogradWrapper,
            _ => return None,
        })
    }
}
