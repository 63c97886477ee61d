/* An exact doorbell, with two producers and two consumers that may be killed between any two steps.
 *
 * It follows csrc/queue/readiness.c under sequential consistency. queue.pml covers the takeover of a dead holder's lock,
 * so here a death opens it. Each BUG_ macro plants a fault. */

#define MESSAGES 2
#define KILLS 2

mtype = { RUNG, ARMED, CHANGING };
mtype state = ARMED;
bit is_readable;
byte lock;         /* the tail's */
byte put, taken;
byte acknowledged; /* the newest message whose put has returned */
byte getting;      /* calls in progress */
byte kills;

inline may_die() {
    if
    :: atomic { kills < KILLS -> kills++; lock = (lock == _pid + 1 -> 0 : lock); goto gone }
    :: skip
    fi
}

inline acquire() { atomic { lock == 0 -> lock = _pid + 1 }; may_die() }

inline ring() { is_readable = 1; may_die(); state = RUNG; may_die() }

active [2] proctype producer() {
    byte left = MESSAGES, number;
    bit must_ring;
    do
    :: left == 0 -> break
    :: else ->
        acquire();
        must_ring = state != RUNG;
#ifndef BUG_COMMIT_WHILE_ARMED
        state = (must_ring -> CHANGING : state);
        may_die();
#endif
        atomic { put++; number = put };
        may_die();
#ifdef BUG_RING_AFTER_UNLOCKING
        lock = 0;
#endif
        if
        :: must_ring -> ring()
        :: else
        fi;
        atomic { lock = (lock == _pid + 1 -> 0 : lock); left--; acknowledged = (number > acknowledged -> number : acknowledged); number = 0 }
    od;
gone:
    skip
}

active [2] proctype consumer() {
    mtype seen;
end:
    do
    :: atomic { put > taken -> taken++; getting++ };
        may_die();
        seen = (put > taken -> RUNG : ARMED);
        if
        :: state == seen
        :: else ->
            acquire();
            seen = state;
#ifndef BUG_SILENCE_WHILE_RUNG
            state = CHANGING;
            may_die();
#endif
            if
            :: put == taken -> is_readable = 0; may_die(); state = ARMED
            :: put > taken && seen == RUNG -> state = RUNG
            :: else -> ring()
            fi;
            lock = 0
        fi;
        atomic { getting--; seen = 0 }
    od;
gone:
    skip
}

/* It never hides a message whose put has returned. Unless a process was killed, it shows no message that is not there. */
active proctype observer() {
    atomic {
        assert(is_readable || acknowledged <= taken);
        assert(!is_readable || put > taken || getting || kills)
    }
}
