/* Computes relu(x @ w + bias) on the host.
 * Build it with: cc linear_layer.c $(pkg-config --cflags --libs gemm-core) */
#include <gemm_core/gemm_core.h>
#include <stdio.h>

static gemm_core_tensor host_tensor(float* data, int32_t ndim, const int64_t* shape) {
  const gemm_core_tensor tensor = {.struct_size = sizeof(gemm_core_tensor),
                                   .data = data,
                                   .dtype = GEMM_CORE_FLOAT32,
                                   .memory = GEMM_CORE_HOST,
                                   .ndim = ndim,
                                   .shape = shape};
  return tensor;
}

int main(void) {
  float x[] = {1, 2, 3, 4, 5, 6}, w[] = {1, -1, 0, -1, 2, 1}, bias[] = {0.5f, 2}, y[4];
  const int64_t x_shape[] = {2, 3}, w_shape[] = {3, 2}, bias_shape[] = {2}, y_shape[] = {2, 2};
  const gemm_core_tensor a = host_tensor(x, 2, x_shape), b = host_tensor(w, 2, w_shape),
                         offset = host_tensor(bias, 1, bias_shape),
                         out = host_tensor(y, 2, y_shape);
  const gemm_core_matmul_args args = {.struct_size = sizeof args,
                                      .a = &a,
                                      .b = &b,
                                      .bias = &offset,
                                      .out = &out,
                                      .alpha = 1,
                                      .activation = GEMM_CORE_RELU};
  const char* backend;
  if (gemm_core_matmul(&args, &backend) != GEMM_CORE_OK) {
    fprintf(stderr, "%s\n", gemm_core_last_error());
    return 1;
  }
  printf("%s: %g %g %g %g\n", backend, y[0], y[1], y[2], y[3]);
  return 0;
}
