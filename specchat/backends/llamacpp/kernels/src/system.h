// What differs between Linux and macOS: pages, and putting a thread to sleep.
#pragma once

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <climits>

inline size_t page_size() { return sysconf(_SC_PAGESIZE); }

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>

inline void prefer_huge_pages(void *start, size_t size, bool huge) {
    madvise(start, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}
// Gives whole pages back. Returns whether those that no file backs now read as zeros.
inline bool drop_pages(void *start, size_t size) { return !madvise(start, size, MADV_DONTNEED); }

// Negative if it is not known.
inline int current_processor() { return sched_getcpu(); }

// It may return early.
inline void sleep_while(std::atomic<int> &word, int value) {
    syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}
inline void wake_all(std::atomic<int> &word) {
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}
#else
inline void prefer_huge_pages(void *, size_t, bool) {}
inline bool drop_pages(void *start, size_t size) {
    madvise(start, size, MADV_DONTNEED);
    return false;
}
inline int current_processor() { return -1; }
inline void sleep_while(std::atomic<int> &, int) { usleep(20); }
inline void wake_all(std::atomic<int> &) {}
#endif
