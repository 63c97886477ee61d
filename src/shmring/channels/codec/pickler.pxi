# The hot part of pickling a message, and of loading it.
# Needs: codec/format, codec/classes, codec/tensors

cdef object loads = pickle.loads, PickleBuffer = pickle.PickleBuffer
cdef object itself = pickling.itself, PLACEHOLDER = pickling.PLACEHOLDER, Values = pickling.Values
cdef list idle_picklers = []


@cython.final
@cython.internal
cdef class MessagePickler:
    cdef object pickler, loan
    cdef list pieces, arrays

    def __init__(self):
        self.pieces = []
        self.pickler = pickling.Pickler(self.pieces.append, self.reduce)

    cdef beside_pickle(self, array):
        self.arrays.append(array)
        return itself, (PLACEHOLDER,)  # a new tuple each time, or pickle would remember it

    cdef reduce_torchs(self, obj, reducer):
        cdef bint is_plain = is_plain_tensor(obj)
        if is_plain and not obj.untyped_storage().is_shared():
            return self.beside_pickle(obj)
        from .codec import loans, torch_reducers  # both are slow to import
        if self.loan is None:
            self.loan = loans.Loan()
        if is_plain:
            return torch_reducers.reduce_shared_tensor(obj, self.loan)
        return torch_reducers.reduce_other(obj, reducer, self.loan)

    def reduce(self, obj):
        reducer = multiprocessing_reducers().get(type(obj))
        if reducer is not None:
            return self.reduce_torchs(obj, reducer) if is_torchs_reducer(reducer) else reducer(obj)
        if type(obj) is Values:
            return self.beside_pickle(obj.tensor)
        if PyFunction_Check(obj) and (obj.__module__, obj.__name__) == ("torch._utils", "_rebuild_tensor_v3"):
            return itself, (tensors.rebuild_in_newer_dtype,)
        if type(obj) is not cnp.ndarray or type(obj) in copyreg_reducers:
            return NotImplemented
        if has_plain_dtype(<cnp.ndarray>obj):
            return self.beside_pickle(obj)
        return pickling.reduce_other_dtype(obj)


cdef tuple dump(message, list loans):
    """Returns the arguments for `load`. If the message needs a loan, it is added to `loans`."""
    cdef MessagePickler own = idle_picklers.pop() if idle_picklers else MessagePickler()
    arrays = own.arrays = []
    try:
        own.pickler.dump(message)
        # A large buffer is passed on as it is, and may be in Fortran order.
        pickled = b"".join([piece.raw() if type(piece) is PickleBuffer else piece for piece in own.pieces])
    finally:
        loan, own.loan, own.arrays = own.loan, None, None
        if loan is not None:
            loans.append(loan)
        del own.pieces[:]
        own.pickler.memo = {}  # clear_memo() would keep a huge table, and wipe it after every message
    idle_picklers.append(own)
    return pickled, arrays, None if loan is None else loan.receipt


cdef load(pickled, arrays, receipt):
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
