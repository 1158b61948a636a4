/* The gemm-core C API:
 *
 *   out = scale_out * activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias)
 *
 * Every function may be called from any thread. Each struct begins with its own size, and later
 * releases only append members, whose zero value keeps the earlier behaviour. So zero a struct
 * first, then set struct_size. In gemm_core_matmul_args, also set alpha. */
#ifndef GEMM_CORE_GEMM_CORE_H
#define GEMM_CORE_GEMM_CORE_H

#include <gemm_core/types.h>

/* Grows by one with each release that adds a function or a member. */
#define GEMM_CORE_API_LEVEL 1

#define GEMM_CORE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* A strided array in host or GPU memory. */
typedef struct gemm_core_tensor {
  size_t struct_size;
  void* data;
  gemm_core_dtype dtype;
  gemm_core_memory memory;
  int32_t device; /* the GPU's index; 0 for host memory */
  int32_t ndim;
  const int64_t* shape;
  const int64_t* strides; /* in elements, of any sign; NULL for dense row-major */
} gemm_core_tensor;

/* A back end that was skipped or chosen for a call. */
typedef struct gemm_core_choice {
  size_t struct_size;
  const char* backend;
  const char* reason; /* why it was skipped, or NULL for the chosen one */
  const char* tuned;  /* the chosen one's kernel, if it comes from a tuning file; else NULL */
  const char* note;   /* with the chosen one: why tuning data was ignored, or NULL */
} gemm_core_choice;

/* Called once for each skipped back end, in order of preference, and then for the chosen one, if
 * there is one. The data that any visitor receives is valid only until the visitor returns. */
typedef void (*gemm_core_choice_visitor)(void* context, const gemm_core_choice* choice);

/* The arguments of one matmul.
 *
 * a and b have the same type, or are both OCP FP8 or both FNUZ FP8. c, bias and out are float64
 * for float64 inputs, and otherwise any mix of float32, float16, bfloat16 and FP8. For int8
 * inputs they may all be int32 instead; alpha and beta must then be integers, and scales, amax
 * and GELU are not allowed. */
typedef struct gemm_core_matmul_args {
  size_t struct_size;
  const gemm_core_tensor* a; /* vectors, batches and broadcasting are as in NumPy's matmul */
  const gemm_core_tensor* b;
  const gemm_core_tensor* c;    /* optional; broadcast to out, may be out, unread if beta is 0 */
  const gemm_core_tensor* bias; /* optional; one value per index of out's last axis */
  const gemm_core_tensor* out;
  double alpha; /* 1 for a plain product: left at 0, it drops a @ b */
  double beta;
  gemm_core_activation activation;
  const char* backend; /* the only back end to try, or NULL for the best */
  void* stream;        /* a hipStream_t or cudaStream_t; NULL for the default stream */
  /* The next four are optional, float32, and in the same memory as a. */
  const gemm_core_tensor* scale_a;   /* one value, or one per row of a: (m) or (..., m, 1) */
  const gemm_core_tensor* scale_b;   /* one value, or one per column of b: (n) or (..., 1, n) */
  const gemm_core_tensor* scale_out; /* one value */
  const gemm_core_tensor* amax;      /* receives the largest magnitude before scale_out */
  int64_t allow_tf32;                /* if not 0, float32 inputs may be rounded to TF32 */
  gemm_core_choice_visitor report;   /* optional; called after the run with each choice */
  void* report_context;
} gemm_core_matmul_args;

typedef struct gemm_core_plan gemm_core_plan;

typedef struct gemm_core_backend_info {
  size_t struct_size;
  const char* name;
  gemm_core_memory memory;
  int32_t loaded;     /* the plugin and its libraries opened with every symbol bound */
  const char* path;   /* the plugin's file, or NULL if there is none */
  const char* reason; /* why the back end can serve no device here, or NULL if it can */
} gemm_core_backend_info;

typedef struct gemm_core_runtime_info {
  size_t struct_size;
  gemm_core_memory memory;
  const char* path;
  const char* soname;
  const char* origin; /* the step of the search that found it */
  /* Of ROCm or CUDA, such as "10.0", or only "7" if no file tells more. An earlier library has no
   * such field: check struct_size. */
  const char* release;
} gemm_core_runtime_info;

typedef struct gemm_core_device_info {
  size_t struct_size;
  gemm_core_memory memory;
  int32_t index;
  const char* name;
  const char* arch;
} gemm_core_device_info;

typedef void (*gemm_core_backend_visitor)(void* context, const gemm_core_backend_info* backend);
typedef void (*gemm_core_runtime_visitor)(void* context, const gemm_core_runtime_info* runtime);
typedef void (*gemm_core_device_visitor)(void* context, const gemm_core_device_info* device);

/* Returns the library's version, such as "0.1.0". */
GEMM_CORE_API const char* gemm_core_version(void);

/* Returns the message of this thread's latest failure. It is valid until the next failure. */
GEMM_CORE_API const char* gemm_core_last_error(void);

/* Computes the shape of a @ b. `shape` must have room for GEMM_CORE_MAX_DIMS values. */
GEMM_CORE_API gemm_core_status gemm_core_result_shape(const gemm_core_tensor* a,
                                                      const gemm_core_tensor* b, int32_t* ndim,
                                                      int64_t* shape);

/* Runs a matmul on the host, or enqueues it on the stream. Unless `backend_used` is NULL, it
 * receives the name of the back end, a string that stays valid for the life of the process. */
GEMM_CORE_API gemm_core_status gemm_core_matmul(const gemm_core_matmul_args* args,
                                                const char** backend_used);

/* Reports which back end would run the call, without running it. Data pointers may be NULL,
 * which counts as fully aligned. */
GEMM_CORE_API gemm_core_status gemm_core_explain(const gemm_core_matmul_args* args,
                                                 gemm_core_choice_visitor visit, void* context);

/* Creates a plan, from arguments as for gemm_core_explain. Fails if no back end can run them.
 * The plan is valid until you destroy it, and many threads may run it at once. */
GEMM_CORE_API gemm_core_status gemm_core_plan_create(const gemm_core_matmul_args* args,
                                                     gemm_core_plan** plan);

/* Runs a plan, like gemm_core_matmul. Only the data pointers, alpha, beta, the stream and the
 * report may differ from the arguments that the plan was created with. */
GEMM_CORE_API gemm_core_status gemm_core_plan_run(const gemm_core_plan* plan,
                                                  const gemm_core_matmul_args* args,
                                                  const char** backend_used);

/* Destroys a plan, even while its work is still running on the GPU. NULL is ignored. */
GEMM_CORE_API void gemm_core_plan_destroy(gemm_core_plan* plan);

/* Finds the first back end with kernels for an AMD architecture such as "gfx90a:xnack+". It needs
 * no GPU. */
GEMM_CORE_API gemm_core_status gemm_core_explain_arch(const char* arch,
                                                      gemm_core_choice_visitor visit,
                                                      void* context);

/* List the back ends, the devices and the GPU runtimes. Listing back ends or devices loads the
 * plugins, and with them the GPU libraries. */
GEMM_CORE_API gemm_core_status gemm_core_list_backends(gemm_core_backend_visitor visit,
                                                       void* context);
GEMM_CORE_API gemm_core_status gemm_core_list_devices(gemm_core_device_visitor visit,
                                                      void* context);
GEMM_CORE_API gemm_core_status gemm_core_list_runtimes(gemm_core_runtime_visitor visit,
                                                       void* context);

/* Adds the library directory of a vendor's Python wheel to the runtime search. Such directories
 * are searched before ROCM_PATH or CUDA_PATH. */
GEMM_CORE_API gemm_core_status gemm_core_add_wheel_folder(gemm_core_memory memory,
                                                          const char* folder);

#ifdef __cplusplus
}
#endif

#endif
