/* Publish, take, lock takeover and wake-up, with processes killed between any two steps.
 *
 * It follows csrc/queue/ring.c and wait.c, under sequential consistency. A timed sleep may end only
 * after a kill, so without one, a lost wake-up shows as a deadlock. Each BUG_ macro plants a fault.
 * Define PRODUCERS and CONSUMERS (four in all, at most), EACH (messages per producer) and KILLS. */

#define MAXSIZE 1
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
byte asleep_on[5] = 255; /* by id: the event whose ticket is still valid */

bit dead[5];
byte kills;
byte producers_left = PRODUCERS, consumers_left = CONSUMERS;
bit acknowledged[MESSAGES + 1], taken[MESSAGES + 1];

#define PLACE(end) place[2 * end + current[end]]
#define SPARE(end) place[2 * end + 1 - current[end]]

inline may_die() {
    if
    :: atomic { kills < KILLS -> kills++; dead[ME] = 1; asleep_on[ME] = 255; goto gone }
    :: skip
    fi
}

inline void_ticket(id, event) {
    asleep_on[id] = (asleep_on[id] == event -> 255 : asleep_on[id])
}

inline wake(event) {
    if
    :: d_step {
        armed[event] -> armed[event] = 0;
        void_ticket(1, event); void_ticket(2, event); void_ticket(3, event); void_ticket(4, event)
    }
    :: else
    fi
}

inline sleep_unless(condition, event) {
    d_step { armed[event] = 1; asleep_on[ME] = event };
    if
#ifndef BUG_SLEEP_WITHOUT_LOOKING_AGAIN
    :: condition -> asleep_on[ME] = 255
#endif
    :: else ->
        if
        :: asleep_on[ME] == 255
        /* A waker killed before its system call is one killed before `wake`: both end in this timeout. */
        :: atomic { timeout && kills > 0 && (condition || dead[lock[TAIL]] || dead[lock[HEAD]]) -> asleep_on[ME] = 255 }
        fi
    fi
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
            wake(2 + end)
        :: else -> sleep_unless(lock[end] == 0 || (kills > 0 && dead[lock[end]]), 2 + end)
        fi;
        holder = 0
    od;
    may_die()
}

inline release(end) {
    d_step { assert(lock[end] == ME); lock[end] = 0 };
    may_die();
    wake(2 + end)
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
        :: count[TAIL] - count[HEAD] < MAXSIZE ->
            ring[PLACE(TAIL)] = message;
            commit(TAIL, message);
            release(TAIL);
            wake(TAIL);
            d_step { acknowledged[message] = 1; message++ }
        :: else ->
            release(TAIL);
            sleep_unless(count[TAIL] - count[HEAD] < MAXSIZE || consumers_left == 0, HEAD);
            if :: consumers_left == 0 -> break :: else fi
        fi
    od;
gone:
    atomic { producers_left--; if :: producers_left == 0 -> closed = 1; wake(TAIL) :: else fi }
}

active [CONSUMERS] proctype consumer() {
    byte holder, message;
    do
    :: acquire(HEAD);
        if
        :: count[TAIL] > count[HEAD] ->
            message = ring[PLACE(HEAD)];
            commit(HEAD, message);
            message = 0;
            release(HEAD);
            wake(HEAD)
        :: else ->
            release(HEAD);
            if :: closed && count[TAIL] == count[HEAD] -> break :: else fi;
            sleep_unless(count[TAIL] > count[HEAD] || closed, TAIL)
        fi
    od;
    atomic { /* nothing that a put acknowledged is lost */
        for (message : 1 .. MESSAGES) { assert(taken[message] || !acknowledged[message]) };
        message = 0
    };
gone:
    consumers_left--
}
