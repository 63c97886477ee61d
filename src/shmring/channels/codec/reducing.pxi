# Pickle's protocol for other objects: asking one for its reduction, and building it again from that.
# Needs: codec/format, codec/classes, codec/tensors

cdef object new_object = copyreg.__newobj__, PickleBuffer = pickle.PickleBuffer
cdef object BuiltinFunctionType = type(len), ModuleType = type(sys)
cdef object OrderedDict = collections.OrderedDict


cdef reduce_specially(obj):
    """Our own reduction of an object for which no reducer is registered, or NotImplemented."""
    if type(obj) is cnp.ndarray:
        return reductions.reduce_other_dtype(obj)
    if isinstance(obj, cnp.ndarray):
        return reductions.reduce_array_subclass(obj)
    if knows_torch() and PyType_IsSubtype(<type>type(obj), <type>tensor_type):
        return reductions.reduce_tensor_subclass(obj)
    reducer = facts_of(type(obj)).reducer
    return NotImplemented if reducer is None else reducer(obj)


cdef inline bint is_sent_by_name(obj) except -1:
    if type(obj) is type or PyFunction_Check(obj):
        return True
    if type(obj) is BuiltinFunctionType:  # or it is an object's method
        return type(obj.__self__) is ModuleType and not has_reducer(BuiltinFunctionType)
    return isinstance(obj, type) and not has_reducer(type(obj))


cdef inline bint takes_loan(reducer) except -1:
    """Such a reducer lends descriptors, and is given the message's loan as its second argument."""
    return reducer is not None and getattr(reducer, "takes_loan", False) is True


cdef reduction_of(obj):
    """What pickle would get: a name or a tuple. It is None if only pickle itself can say."""
    kind = type(obj)
    if kind is PickleBuffer:
        return None
    reducer = multiprocessing_reducers().get(kind) or copyreg_reducers.get(kind)
    if reducer is not None:
        return None if is_torchs_reducer(reducer) or takes_loan(reducer) else reducer(obj)
    reduction = reduce_specially(obj)
    return obj.__reduce_ex__(5) if reduction is NotImplemented else reduction


@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(8)
cdef class Parts:
    """A reduction that is well-formed, with lists for its two iterators."""

    cdef object rebuild, state, set_state
    cdef tuple arguments
    cdef list items, pairs


cdef inline part(tuple reduction, Py_ssize_t at):
    return reduction[at] if at < len(reduction) else None


cdef checked_parts(obj, reduction):
    """Returns Parts; or the reduction as it is, if pickle would refuse it or treat it specially."""
    if type(reduction) is not tuple or not 2 <= len(<tuple>reduction) <= 6:
        return reduction
    rebuild, arguments = part(reduction, 0), part(reduction, 1)
    items, pairs, set_state = part(reduction, 3), part(reduction, 4), part(reduction, 5)
    if type(arguments) is not tuple or not (callable(rebuild) and (set_state is None or callable(set_state))):
        return reduction
    if not (items is None or PyIter_Check(items)) or not (pairs is None or PyIter_Check(pairs)):
        return reduction
    if rebuild is new_object:
        if not arguments or arguments[0] is not obj.__class__:
            return reduction
    elif PyFunction_Check(rebuild) and rebuild.__name__ == "__newobj__":
        return reduction
    cdef Parts parts = Parts.__new__(Parts)
    parts.rebuild, parts.arguments, parts.state = rebuild, arguments, part(reduction, 2)
    parts.set_state = set_state
    if items is not None:
        parts.items = list(items)
    if pairs is not None:
        parts.pairs = list(pairs)
    return parts


cdef int apply_state(instance, state) except -1:
    set_state = getattr(instance, "__setstate__", None)
    if set_state is not None:
        set_state(state)
        return 0
    slots = None
    if isinstance(state, tuple) and len(state) == 2:
        state, slots = state
    if not (state is None or isinstance(state, dict)) or not (slots is None or isinstance(slots, dict)):
        raise pickle.UnpicklingError("state is not a dictionary")
    if state is not None:
        fields = instance.__dict__
        for key, value in dict.items(state):
            fields[sys.intern(key) if type(key) is str else key] = value
    if slots is not None:
        for key, value in dict.items(slots):
            setattr(instance, key, value)
    return 0


cdef int add_items(instance, list items) except -1:
    extend_by = getattr(instance, "extend", None)
    if extend_by is None:
        for item in items:
            instance.append(item)
    elif items:
        extend_by(items)
    return 0
