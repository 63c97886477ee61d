# Which objects pickle would treat by its plain rules, so that the codec may write them itself.
# Needs: nothing

cdef dict plain_classes = {}  # to (version tag, verdict of `name_of_plain_class`)
cdef dict copyreg_reducers = copyreg.dispatch_table, modules = sys.modules
cdef dict known_reducers = None, NO_REDUCERS = {}


cdef inline dict multiprocessing_reducers():
    """The module is slow to import, and has no reducers until something imports it."""
    global known_reducers
    if known_reducers is None:
        module = modules.get("multiprocessing.reduction")
        if module is None or not hasattr(module, "ForkingPickler"):
            return NO_REDUCERS
        known_reducers = module.ForkingPickler._extra_reducers
    return known_reducers


cdef inline bint has_reducer(kind) except -1:
    return PyDict_Contains(copyreg_reducers, kind) or PyDict_Contains(multiprocessing_reducers(), kind)


cdef inline tuple name_if_plain(kind):
    """Checks what may have changed since the verdict: the class, its reducers, and what its name means."""
    cdef unsigned int version = version_tag(<PyTypeObject *>kind)
    known = plain_classes.get(kind)
    if known is None or not version or (<tuple>known)[0] != version:
        if len(plain_classes) > 500:
            plain_classes.clear()
        verdict = classes.name_of_plain_class(kind)
        known = plain_classes[kind] = version_tag(<PyTypeObject *>kind), verdict
    cdef tuple name = (<tuple>known)[1]
    if name is None or has_reducer(kind):
        return None
    return name if getattr(modules.get(name[0]), name[1], None) is kind else None


cdef inline find_class(module, name):
    # Only a module that is still being imported, by another thread perhaps, may be there without the class.
    kind = getattr(modules.get(module), name, None)
    return getattr(import_module(module), name) if kind is None else kind
