#include "queue/pace.h"

#include "os/clock.h"

#define SHORT_SPIN (1 * SHMRING_MICROSECOND)
#define LONG_SPIN (60 * SHMRING_MICROSECOND) /* about how long sleeping and being woken takes */
#define MOST_CREDIT (2 * SHMRING_MILLISECOND)

#define CREDIT_PER_WAIT (4 * SHMRING_MICROSECOND)
#define CREDIT_PER_REQUEST (30 * SHMRING_MICROSECOND) /* a put and then a wait is most often a round trip */
#define BYTES_PER_NANOSECOND_OF_CREDIT 4

#define LONGEST_POLL_DELAY (4 * SHMRING_MICROSECOND)
#define POLL_DELAY_PER_SLOT 16 /* nanoseconds: well under the time in which a small queue fills */

#define YIELD_AFTER (2 * SHMRING_MICROSECOND)
#define IDLE_YIELD (3 * SHMRING_MICROSECOND) /* if one takes longer, something else has run */
#define COSTLY_YIELD SHMRING_MILLISECOND
#define PAUSE_PER_COSTLY_YIELD 15 /* times its length */

_Atomic bool shmring_has_put;
static _Atomic int64_t next_yield;

static int64_t earn_credit(struct shmring_pace *pace, uint64_t bytes, bool expects_message)
{
    int64_t moved = shmring_longer((int64_t)(bytes - RELAXED(pace->last_bytes)), 0);
    int64_t credit = RELAXED(pace->spin_credit) + CREDIT_PER_WAIT + moved / BYTES_PER_NANOSECOND_OF_CREDIT;
    if (expects_message && RELAXED(shmring_has_put)) {
        SET_RELAXED(shmring_has_put, false);
        credit += CREDIT_PER_REQUEST;
    }
    SET_RELAXED(pace->last_bytes, bytes);
    SET_RELAXED(pace->spin_credit, shmring_shorter(credit, MOST_CREDIT));
    return credit;
}

int64_t shmring_pace_begin(struct shmring_pace *pace, uint64_t bytes, bool expects_message)
{
    return earn_credit(pace, bytes, expects_message) > 0 ? LONG_SPIN : SHORT_SPIN;
}

/* With more processes than processors, a spinner keeps those from running that it waits for. But a yield to a
 * process that never sleeps costs a whole time slice, so after one of those there is none for a while. */
bool shmring_pace_may_spin(int64_t spun, int64_t now)
{
    if (spun < YIELD_AFTER || now < RELAXED(next_yield))
        return true;
    shmring_yield();
    int64_t length = shmring_now() - now;
    if (length > COSTLY_YIELD)
        SET_RELAXED(next_yield, now + shmring_shorter(length * PAUSE_PER_COSTLY_YIELD, SHMRING_SECOND));
    return length < IDLE_YIELD;
}

/* Each look at the other end's counter costs that end a cache miss. So while messages come in runs, the
 * first look is put off. A lone message, as in a request and its reply, ends that. */
static int64_t first_poll_delay(uint64_t seen, uint64_t maxsize)
{
    if (seen < 2)
        return 0;
    bool is_small = maxsize && maxsize < LONGEST_POLL_DELAY / POLL_DELAY_PER_SLOT;
    return is_small ? (int64_t)maxsize * POLL_DELAY_PER_SLOT : LONGEST_POLL_DELAY;
}

void shmring_pace_end(struct shmring_pace *pace, int64_t spun, uint64_t seen, uint64_t maxsize)
{
    /* The debt has a bound, since time in which we were preempted counts as spinning. */
    SET_RELAXED(pace->spin_credit, shmring_longer(RELAXED(pace->spin_credit) - spun, -MOST_CREDIT));
    SET_RELAXED(pace->first_poll_delay, first_poll_delay(seen, maxsize));
}
