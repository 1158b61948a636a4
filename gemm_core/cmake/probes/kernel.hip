// Configure check: a kernel that Compression.cmake tries to compress.
__attribute__((global)) void probe(float* value) { *value = 1; }
