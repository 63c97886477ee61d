/* Publish, take, lock takeover and wake-up, with processes killed between any two steps.
 *
 * It follows csrc/os/event.c, and end.c, ring.c and wait.c in csrc/queue, under sequential consistency. A timed
 * sleep may end only after a kill, so without one, a lost wake-up shows as a deadlock. Each BUG_ macro plants a
 * fault. Define PRODUCERS and CONSUMERS (four in all, at most), EACH (messages per producer), KILLS and MAXSIZE.
 * If ONE_EACH is 1, a consumer leaves after one message, so every sleeper needs a wake-up of its own. */

#define NONE 255
#define TAIL 0
#define HEAD 1
#define MESSAGES (PRODUCERS * EACH)
#define ME (_pid + 1)

byte lock[2];            /* the holder's id */
byte count[2];           /* with `current`, one word */
bit current[2];
byte place[4];           /* two for each end */
byte ring[MESSAGES + 1];
bit closed;
bit armed[4];            /* events: `moved` of each end, then `unlocked` of each */
byte sleepers[4];
byte ticket[5] = NONE;   /* by id: the event whose ticket is still valid */
byte asleep_on[5] = NONE;

bit dead[5];
byte kills;
byte producers_left = PRODUCERS, consumers_left = CONSUMERS;
bit acknowledged[MESSAGES + 1], taken[MESSAGES + 1];

#define DEPTH (count[TAIL] - count[HEAD])
#define PLACE(end) place[2 * end + current[end]]
#define SPARE(end) place[2 * end + 1 - current[end]]

inline may_die() {
    if
    :: atomic { kills < KILLS -> kills++; dead[ME] = 1; goto gone }
    :: skip
    fi
}

#define CLEAR_ONE(slot, event) slot = (slot == event -> NONE : slot)
#define CLEAR(by_id, event) \
    CLEAR_ONE(by_id[1], event); CLEAR_ONE(by_id[2], event); CLEAR_ONE(by_id[3], event); CLEAR_ONE(by_id[4], event)

inline wake_all(event) {
    d_step {
        if
        :: armed[event] -> armed[event] = 0; CLEAR(ticket, event); CLEAR(asleep_on, event)
        :: else
        fi
    }
}

inline wake_one(event) {
    if
    :: d_step { armed[event] -> armed[event] = 0; CLEAR(ticket, event) };
        may_die();
        if
        :: d_step { asleep_on[1] == event -> asleep_on[1] = NONE }
        :: d_step { asleep_on[2] == event -> asleep_on[2] = NONE }
        :: d_step { asleep_on[3] == event -> asleep_on[3] = NONE }
        :: d_step { asleep_on[4] == event -> asleep_on[4] = NONE }
        :: else
        fi
    :: else
    fi
}

inline sleep_unless(condition) {
    if
#ifndef BUG_SLEEP_WITHOUT_LOOKING_AGAIN
    :: d_step { condition -> ticket[ME] = NONE }
#endif
    :: else ->
        d_step { asleep_on[ME] = ticket[ME]; ticket[ME] = NONE };
        if
        :: asleep_on[ME] == NONE
        :: atomic { timeout && kills > 0 && (condition || dead[lock[TAIL]] || dead[lock[HEAD]]) -> asleep_on[ME] = NONE }
        fi
    fi
}

/* A lock's sleepers are all woken at once, so their count does not matter. */
inline wait_for_lock(end) {
    d_step { armed[2 + end] = 1; ticket[ME] = 2 + end };
    sleep_unless(lock[end] == 0 || (kills > 0 && dead[lock[end]]))
}

/* `available` counts the messages or free slots. */
inline wait_for_move(end, available, is_over) {
    sleepers[end]++;
    d_step { armed[end] = 1; ticket[ME] = end };
    sleep_unless(available > 0 || is_over);
    may_die();
    if
    :: d_step { sleepers[end] == 1 -> sleepers[end]-- }
    :: d_step { sleepers[end] > 1 -> sleepers[end]-- };
#ifndef BUG_LEAVE_WITHOUT_ARMING
        armed[end] = 1
#endif
    fi;
#ifndef BUG_WAKE_UP_NOT_PASSED_ON
    if
    :: available > 1 -> wake_one(end)
    :: else
    fi
#endif
}

inline acquire(end) {
    do
    :: d_step { lock[end] == 0 -> lock[end] = ME }; break
    :: d_step { lock[end] != 0 -> holder = lock[end] };
        if
        :: dead[holder] ->
            may_die();
#ifdef BUG_TAKEOVER_WITHOUT_COMPARING
            lock[end] = 0;
#else
            d_step { lock[end] = (lock[end] == holder -> 0 : lock[end]) };
#endif
            may_die();
            wake_all(2 + end)
        :: else -> wait_for_lock(end)
        fi;
        holder = 0
    od;
    may_die()
}

inline release(end) {
    d_step { assert(lock[end] == ME); lock[end] = 0 };
    may_die();
    wake_all(2 + end)
}

inline commit(end, message) {
#ifdef BUG_PLACE_WRITTEN_IN_PLACE
    PLACE(end)++;
    may_die();
    d_step { count[end]++;
#else
    SPARE(end) = PLACE(end) + 1;
    may_die();
    d_step { count[end]++; current[end] = 1 - current[end];
#endif
        if
        :: end == HEAD ->
            assert(message != 0 && !taken[message]); /* not torn, not repeated */
            assert((message - 1) % EACH == 0 || taken[message - 1]); /* in its producer's order */
            taken[message] = 1
        :: else
        fi
    };
    may_die()
}

active [PRODUCERS] proctype producer() {
    byte holder, message = _pid * EACH + 1;
    do
    :: message > (_pid + 1) * EACH -> break
    :: else ->
        acquire(TAIL);
        if
        :: DEPTH < MAXSIZE ->
            ring[PLACE(TAIL)] = message;
            commit(TAIL, message);
            release(TAIL);
            wake_one(TAIL);
            d_step { acknowledged[message] = 1; message++ }
        :: else ->
            release(TAIL);
            wait_for_move(HEAD, MAXSIZE - DEPTH, consumers_left == 0);
            if :: consumers_left == 0 -> break :: else fi
        fi
    od;
gone:
    atomic { /* closing interrupts every sleeper, which would hide a lost wake-up from ONE_EACH */
        producers_left--;
        if
        :: producers_left == 0 && (kills > 0 || !ONE_EACH) -> closed = 1; CLEAR(ticket, TAIL); CLEAR(asleep_on, TAIL)
        :: else
        fi
    }
}

active [CONSUMERS] proctype consumer() {
    byte holder, message;
    do
    :: acquire(HEAD);
        if
        :: DEPTH > 0 ->
            message = ring[PLACE(HEAD)];
            commit(HEAD, message);
            message = 0;
            release(HEAD);
            wake_one(HEAD);
            if :: ONE_EACH -> goto gone :: else fi
        :: else ->
            release(HEAD);
            if :: closed && DEPTH == 0 -> break :: else fi;
            wait_for_move(TAIL, DEPTH, closed)
        fi
    od;
    atomic { /* nothing that a put acknowledged is lost */
        for (message : 1 .. MESSAGES) { assert(taken[message] || !acknowledged[message]) };
        message = 0
    };
gone:
    consumers_left--
}
