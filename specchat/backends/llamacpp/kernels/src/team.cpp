#include "team.h"

#include <chrono>

#include "system.h"
#include "vector.h"

namespace {

// A longer wait means that a thread has lost its processor. Sleeping lets it have this one. Waking
// takes up to a fifth of this in a virtual machine, and must not send the other thread to sleep.
constexpr std::chrono::microseconds LONGEST_SPIN(1000);
constexpr int SPINS_BETWEEN_CHECKS = 128, LINES_BETWEEN_CHECKS = 8;

}  // namespace

void Team::wait(int index, int count, Coming &coming) {
    if (count == 1) return;
    if (const int here = current_processor() + 1; processors[index] != here)
        processors[index] = here;
    const int this_round = round;
    if (++arrived == count) {
        arrived.store(0, std::memory_order_relaxed);
        round++;
        if (sleepers) wake_all(round);
        return;
    }
    while (coming.at < coming.end && round == this_round)
        for (int line = 0; line < LINES_BETWEEN_CHECKS; line++, coming.at += CACHE_LINE)
            prefetch(coming.at);
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point since;;) {
        for (int spin = 0; spin < SPINS_BETWEEN_CHECKS; spin++, relax())
            if (round != this_round) return;
        if (since == Clock::time_point()) since = Clock::now();
        if (shares_a_processor(index, count) || Clock::now() - since > LONGEST_SPIN) break;
    }
    sleepers++;
    while (round == this_round) sleep_while(round, this_round);
    sleepers--;
}

// If so, this thread's spinning is what keeps the other from arriving.
bool Team::shares_a_processor(int index, int count) const {
    for (int other = 0; processors[index] && other < count; other++)
        if (other != index && processors[other] == processors[index]) return true;
    return false;
}
