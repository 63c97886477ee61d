# Objects of other types: which are simple enough for the codec, and the hot part of pickling the rest.

cdef dict plain_classes = {}  # to (version tag, verdict of `name_of_plain_class`)
cdef dict copyreg_reducers = copyreg.dispatch_table, modules = sys.modules
cdef list idle_picklers = []


cdef inline tuple name_if_plain(kind):
    """Checks what may have changed since the verdict: the class, its reducers, and what its name means."""
    cdef unsigned int version = version_tag(<PyTypeObject *>kind)
    known = plain_classes.get(kind)
    if known is None or not version or (<tuple>known)[0] != version:
        if len(plain_classes) > 500:
            plain_classes.clear()
        verdict = pickling.name_of_plain_class(kind)
        known = plain_classes[kind] = version_tag(<PyTypeObject *>kind), verdict
    cdef tuple name = (<tuple>known)[1]
    if name is None or kind in copyreg_reducers or kind in multiprocessing_reducers():
        return None
    return name if getattr(modules.get(name[0]), name[1], None) is kind else None


cdef inline find_class(module, name):
    # Only a module that is still being imported, by another thread perhaps, may be there without the class.
    kind = getattr(modules.get(module), name, None)
    return getattr(import_module(module), name) if kind is None else kind


cdef dict reducers = None


cdef inline dict multiprocessing_reducers():
    global reducers
    if reducers is None:
        reducers = import_module("multiprocessing.reduction").ForkingPickler._extra_reducers
    return reducers


@cython.final
@cython.internal
cdef class MessagePickler:
    cdef object pickler
    cdef list pieces, arrays

    def __init__(self):
        self.pieces = []
        self.pickler = pickling.Pickler(self.pieces.append, self.reduce)

    def reduce(self, obj):
        reducer = multiprocessing_reducers().get(type(obj))
        if reducer is None and type(obj) is not cnp.ndarray:
            return NotImplemented
        return pickling.reduce(obj, reducer, self.arrays)


cdef tuple dumps(message):
    """What `pickle.loads(pickled, buffers=arrays)` turns back into the message."""
    cdef MessagePickler own = idle_picklers.pop() if idle_picklers else MessagePickler()
    arrays = own.arrays = []
    try:
        own.pickler.dump(message)
        # A large buffer is passed on as it is, and may be in Fortran order.
        pickled = b"".join([piece.raw() if type(piece) is PickleBuffer else piece for piece in own.pieces])
    finally:
        own.arrays = None
        del own.pieces[:]
        own.pickler.memo = {}  # clear_memo() would keep a huge table, and wipe it after every message
    idle_picklers.append(own)
    return pickled, arrays
