# Which objects pickle would treat by its plain rules, so that the codec may write them itself.
# Needs: codec/format

cdef dict plain_classes = {}  # to (version tag, verdict of `name_of_plain_class`)
cdef dict global_names = {}  # by id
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


cdef inline look_up(holder, str name):
    """Returns None if it is not there."""
    found = getattr(holder, name, None)
    if found is None and "." in name:
        found = holder
        for step in name.split("."):
            found = getattr(found, step, None)
    return found


cdef tuple global_name(obj, qualified_name):
    """The module and the name under which pickle would find an object, or None if that is not plain to see."""
    module = getattr(obj, "__module__", None)
    if type(module) is not str or type(qualified_name) is not str or modules.get(module) is None:
        return None
    return (module, qualified_name) if look_up(modules[module], qualified_name) is obj else None


cdef tuple name_of_global(obj):
    """For a class or a function. Asking a built-in one for its name is slow, so the answer is cached."""
    known = global_names.get(id(obj))
    if known is not None and look_up(modules.get((<tuple>known)[0]), (<tuple>known)[1]) is obj:
        return known
    if len(global_names) > 500:
        global_names.clear()
    known = global_names[id(obj)] = global_name(obj, obj.__qualname__)
    return known


cdef inline find_global(module, str name):
    # Only a module that is still being imported, by another thread perhaps, may be there without the name.
    holder = modules.get(module)
    found = None if holder is None else look_up(holder, name)
    return attrgetter(name)(import_module(module)) if found is None else found
