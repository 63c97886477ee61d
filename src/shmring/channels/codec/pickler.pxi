# The hot part of pickling a message, and of loading it.
# Needs: codec/format, codec/classes, codec/tensors, codec/reducing

cdef object loads = pickle.loads
cdef object itself = reductions.itself, PLACEHOLDER = pickling.PLACEHOLDER, Values = pickling.Values
cdef list idle_picklers = []


@cython.final
@cython.internal
cdef class MessagePickler:
    cdef object pickler, loan
    cdef list pieces, arrays
    cdef dict reduced  # by id: the answers of reducers that have been asked already

    def __init__(self):
        self.pieces = []
        self.pickler = pickling.Pickler(self.pieces.append, self.reduce)

    cdef beside_pickle(self, array):
        self.arrays.append(array)
        return itself, (PLACEHOLDER,)  # a new tuple each time, or pickle would remember it

    cdef own_loan(self):
        from .codec import loans  # it is slow to import
        if self.loan is None:
            self.loan = loans.Loan()
        return self.loan

    cdef reduce_torchs(self, obj, reducer):
        cdef bint is_plain = is_plain_tensor(obj)
        if is_plain and not obj.untyped_storage().is_shared():
            return self.beside_pickle(obj)
        from .codec import torch_reducers  # it is slow to import
        if is_plain:
            return torch_reducers.reduce_shared_tensor(obj, self.own_loan())
        return torch_reducers.reduce_other(obj, reducer, self.own_loan())

    def reduce(self, obj):
        if self.reduced and id(obj) in self.reduced:
            return self.reduced.pop(id(obj))  # in a cycle pickle asks again, and needs new containers
        reducer = multiprocessing_reducers().get(type(obj))
        if takes_loan(reducer):
            return reducer(obj, self.own_loan())
        if reducer is not None:
            return self.reduce_torchs(obj, reducer) if is_torchs_reducer(reducer) else reducer(obj)
        if type(obj) is Values:
            return self.beside_pickle(obj.tensor)
        if PyFunction_Check(obj) and (obj.__module__, obj.__name__) == ("torch._utils", "_rebuild_tensor_v3"):
            return itself, (tensors.rebuild_in_newer_dtype,)
        if type(obj) in copyreg_reducers:
            return NotImplemented
        if type(obj) is cnp.ndarray and has_plain_dtype(<cnp.ndarray>obj):
            return self.beside_pickle(obj)
        return reduce_specially(obj)


cdef with_iterators(reduction):
    """Undoes what `checked_parts` did to a reduction."""
    if type(reduction) is not Parts:
        return reduction
    cdef Parts parts = <Parts>reduction
    return (parts.rebuild, parts.arguments, parts.state, iter(parts.items) if parts.items else None,
            iter(parts.pairs) if parts.pairs else None, parts.set_state)


cdef tuple dump(message, list reduced, list loans):
    """Returns the arguments for `load`. `reduced` has pairs of an object and its reduction. If the message
    needs a loan, it is added to `loans`."""
    cdef MessagePickler own = idle_picklers.pop() if idle_picklers else MessagePickler()
    arrays = own.arrays = []
    own.reduced = {id(obj): with_iterators(reduction) for obj, reduction in reduced}
    try:
        own.pickler.dump(message)
        # A large buffer is passed on as it is, and may be in Fortran order.
        pickled = b"".join([piece.raw() if type(piece) is PickleBuffer else piece for piece in own.pieces])
    finally:
        loan, own.loan, own.arrays, own.reduced = own.loan, None, None, None
        if loan is not None:
            loans.append(loan)
        del own.pieces[:]
        own.pickler.memo = {}  # clear_memo() would keep a huge table, and wipe it after every message
    idle_picklers.append(own)
    return None if loan is None else loan.receipt, pickled, arrays


cdef load(receipt, pickled, arrays):
    if receipt is None:
        return loads(pickled, buffers=arrays) if arrays else loads(pickled)
    from .codec import loans
    try:
        message = loads(pickled, buffers=arrays)
    except BaseException as error:
        if not is_shortage(error):  # after one, the message is read again
            loans.settle(receipt)
        raise
    loans.settle(receipt)
    return message
