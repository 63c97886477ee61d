/* Shorthand for fields that a labelled ordering protects, and for hints and counts that order nothing.
 * Each ordering in the core has a label, such as LOCK: search for it to find both halves. */
#ifndef SHMRING_ATOMICS_H
#define SHMRING_ATOMICS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RELAXED(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define SET_RELAXED(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)
#define ADD_RELAXED(field, value) atomic_fetch_add_explicit(&(field), value, memory_order_relaxed)
#define SWAP_RELAXED(field, expected, value)                                                                           \
    atomic_compare_exchange_strong_explicit(&(field), &(expected), value, memory_order_relaxed, memory_order_relaxed)

#endif
