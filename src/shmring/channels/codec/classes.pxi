# Which objects pickle would treat by its plain rules, so that the codec may write them itself.
# Needs: codec/format

cdef dict plain_classes = {}  # to (version tag, verdict of `name_of_plain_class`)
cdef dict copyreg_reducers = copyreg.dispatch_table, modules = sys.modules
cdef dict known_reducers = None, NO_REDUCERS = {}
cdef uint64_t checked_version = 0  # of the two tables of reducers
cdef bint numpy_may_have_reducers = True
cdef tuple NUMPY_TYPES = (np.ndarray, *SCALAR_TYPE_NUMBERS)


cdef int check_numpy_reducers() except -1:
    global checked_version, numpy_may_have_reducers
    cdef dict theirs = NO_REDUCERS if known_reducers is None else known_reducers
    numpy_may_have_reducers = True
    is_watched = watch_dict(copyreg_reducers) and watch_dict(theirs)
    checked_version = dict_version(copyreg_reducers) + dict_version(theirs)
    numpy_may_have_reducers = not is_watched or any(
        [kind in copyreg_reducers or kind in theirs for kind in NUMPY_TYPES])
    return 0


cdef inline dict multiprocessing_reducers():
    """The module is slow to import, and has no reducers until something imports it."""
    global known_reducers
    if known_reducers is None:
        module = modules.get("multiprocessing.reduction")
        if module is None or not hasattr(module, "ForkingPickler"):
            return NO_REDUCERS
        known_reducers = module.ForkingPickler._extra_reducers
        check_numpy_reducers()
    return known_reducers


cdef inline bint has_reducer(kind) except -1:
    return PyDict_Contains(copyreg_reducers, kind) or PyDict_Contains(multiprocessing_reducers(), kind)


cdef inline bint numpy_type_has_reducer(kind) except -1:
    """Two lookups would add a third to the time of a small message, so they wait for a change."""
    if dict_version(multiprocessing_reducers()) + dict_version(copyreg_reducers) != checked_version:
        check_numpy_reducers()
    return numpy_may_have_reducers and has_reducer(kind)


cdef inline tuple name_of_plain_class(kind):
    """The verdict is cached until the class changes."""
    cdef unsigned int version = version_tag(<PyTypeObject *>kind)
    known = plain_classes.get(kind)
    if known is None or not version or (<tuple>known)[0] != version:
        if len(plain_classes) > 500:
            plain_classes.clear()
        verdict = classes.name_of_plain_class(kind)
        known = plain_classes[kind] = version_tag(<PyTypeObject *>kind), verdict
    return (<tuple>known)[1]


cdef inline tuple name_if_plain(kind):
    """For a sender, to whom the class's reducers and the meaning of its name matter too."""
    cdef tuple name = name_of_plain_class(kind)
    if name is None or has_reducer(kind):
        return None
    return name if getattr(modules.get(name[0]), name[1], None) is kind else None


cdef inline find_class(module, name):
    # Only a module that is still being imported, by another thread perhaps, may be there without the class.
    kind = getattr(modules.get(module), name, None)
    return getattr(import_module(module), name) if kind is None else kind
