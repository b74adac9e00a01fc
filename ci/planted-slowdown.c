// For ci/benchmark-nightly: with LD_PRELOAD, each copy of PLANTED_SIZE bytes takes a quarter longer.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

static void *(*copy)(void *, const void *, size_t);
static size_t planted = -1;

__attribute__((constructor)) static void start(void) {
  copy = dlsym(RTLD_NEXT, "memmove");
  if (getenv("PLANTED_SIZE")) planted = strtoul(getenv("PLANTED_SIZE"), NULL, 10);
}

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

void *memcpy(void *to, const void *from, size_t size) {
  if (!copy) start();
  if (size != planted) return copy(to, from, size);
  long long before = now();
  copy(to, from, size);
  long long after = now(), reading = now() - after;
  // Reading the clock takes time too, which counts towards the quarter.
  while (now() < after + (after - before) / 4 - 3 * reading) {}
  return to;
}

void *memmove(void *to, const void *from, size_t size) __attribute__((alias("memcpy")));
