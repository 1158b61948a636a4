/* Times a function of up to 16 pointer-sized arguments, with no Python in the loop. On x86-64 a
 * function ignores the arguments that it does not have. */
#include <time.h>

typedef void* word;
typedef int (*function)(word, word, word, word, word, word, word, word, word, word, word, word,
                        word, word, word, word);

/* Returns microseconds per call, or -1 if a call returns anything but 0. */
double repeat(function call, const word* w, int count) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int index = 0; index < count; ++index) {
    if (call(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13],
             w[14], w[15])) {
      return -1;
    }
  }
  clock_gettime(CLOCK_MONOTONIC, &end);
  return ((end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3) / count;
}
