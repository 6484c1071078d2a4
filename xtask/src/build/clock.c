/* Preloaded into the commands of a rebuild, to show them another date and hour. The clock goes back, since a wait for a
   moment that the kernel has long passed ends at once, whereas one for a moment in the future would hang. */

#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SHIFT_SECONDS = (400 * 24 + 5) * 3600 + 1234 };

int clock_gettime(clockid_t clock, struct timespec *now) {
    const int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec -= SHIFT_SECONDS;
    return result;
}

int gettimeofday(struct timeval *now, void *zone) {
    const int result = (int)syscall(SYS_gettimeofday, now, zone);
    if (result == 0 && now) now->tv_sec -= SHIFT_SECONDS;
    return result;
}

time_t time(time_t *result) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (result) *result = now.tv_sec;
    return now.tv_sec;
}
