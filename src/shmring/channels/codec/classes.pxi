# Which objects pickle would treat by its plain rules, so that the codec may write them itself.
# Needs: codec/format

cdef dict known_classes = {}  # to their Facts
cdef dict global_names = {}  # by id
cdef dict LIBRARY_REDUCERS = tables.REDUCERS | reductions.REDUCERS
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
    """Looking in both tables would add a third to a small put, so that is done only when one has changed."""
    if dict_version(multiprocessing_reducers()) + dict_version(copyreg_reducers) != checked_version:
        check_numpy_reducers()
    return numpy_may_have_reducers and has_reducer(kind)


cdef inline look_up(holder, str name):
    """Returns None if it is not there."""
    found = getattr(holder, name, None)
    if found is None and "." in name:
        found = holder
        for step in name.split("."):
            found = getattr(found, step, None)
    return found


@cython.final
@cython.no_gc
@cython.internal
cdef class Facts:
    """What holds of a class until it changes."""

    cdef unsigned int version
    cdef tuple name  # (module, qualified name), or None if the codec does not write its instances itself
    cdef bint is_plain, is_enum
    cdef bint is_datetime  # its reduction is quick, has no effects, and holds no more than the object does
    cdef tuple slots
    cdef object reducer


cdef Facts examine(kind):
    cdef Facts facts = Facts.__new__(Facts)
    if type(kind.__module__) is str:
        facts.is_plain, facts.is_enum = classes.is_plain(kind), classes.is_plain_enum(kind)
        facts.slots = classes.plain_slots(kind)
        facts.is_datetime = kind in (datetime.date, datetime.time, datetime.datetime, datetime.timedelta)
        facts.reducer = LIBRARY_REDUCERS.get((kind.__module__, kind.__qualname__))
        if facts.is_plain or facts.is_enum or facts.is_datetime or facts.slots is not None:
            facts.name = kind.__module__, kind.__qualname__
    if len(known_classes) > 500:
        known_classes.clear()
    known_classes[kind] = facts
    facts.version = version_tag(<PyTypeObject *>kind)
    return facts


cdef inline Facts facts_of(kind):
    cdef Facts facts = <Facts>known_classes.get(kind)
    cdef unsigned int version = version_tag(<PyTypeObject *>kind)
    return facts if facts is not None and version and facts.version == version else examine(kind)


cdef inline bint is_written_natively(kind, Facts facts) except -1:
    """Its reducers, and what its name means, can change while the class does not."""
    if facts.name is None or has_reducer(kind):
        return False
    return look_up(modules.get(facts.name[0]), facts.name[1]) is kind


cdef tuple global_name(obj, qualified_name):
    """The module and the name under which pickle would find an object, or None if that is unclear."""
    module = getattr(obj, "__module__", None)
    if type(module) is not str or type(qualified_name) is not str or modules.get(module) is None:
        return None
    return (module, qualified_name) if look_up(modules[module], qualified_name) is obj else None


cdef tuple cached_global_name(obj):
    """For a class or a function. Asking a built-in one for its name is slow, so the answer is cached."""
    known = global_names.get(<uintptr_t><PyObject *>obj)
    if known is not None and look_up(modules.get((<tuple>known)[0]), (<tuple>known)[1]) is obj:
        return known
    if len(global_names) > 500:
        global_names.clear()
    known = global_names[<uintptr_t><PyObject *>obj] = global_name(obj, obj.__qualname__)
    return known


cdef inline find_global(module, str name):
    # Only a module that is still being imported, by another thread perhaps, may be there without the name.
    holder = modules.get(module)
    found = None if holder is None else look_up(holder, name)
    return attrgetter(name)(import_module(module)) if found is None else found
