/* Running workbench ops from a C or C++ program. `workbench config` prints the flags to use.
 *
 * Every function may be called from any thread. None throws: each returns a status, and after a
 * failure wb_last_error() has the message. Pointers that you pass need to last only for the call,
 * and so do those that you are given.
 */
#ifndef WB_HOST_H_
#define WB_HOST_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The structures of one version never change. */
#define WB_ABI_VERSION 1

typedef enum wb_status {
  WB_OK = 0,
  WB_WRONG_VERSION = 1,
  WB_INVALID_ARGUMENT = 2, /* A null pointer, or a call that does not fit the op. */
  WB_WRONG_STATE = 3,      /* Not configured, configured while up, or shut down. */
  WB_NOT_FOUND = 4,        /* An unknown op or holder, or an op that a reset took away. */
  WB_UNSUPPORTED = 5,      /* The op lacks the capability. */
  WB_REFUSED = 6,          /* One of your callbacks returned non-zero. */
  WB_LOAD_FAILED = 7,      /* Python or a plugin could not be loaded. */
  WB_OP_FAILED = 8         /* The op's own code raised, or broke its contract. */
} wb_status;

enum wb_capability {
  WB_CAN_INFER = 1,
  WB_CAN_EXECUTE = 2,
  WB_CAN_COMPILE = 4,
  WB_CAN_DECLARE_LAUNCHES = 32
};

/* Contiguous. `data` is used only by execute. An inferred dimension that is unknown is -1. */
typedef struct wb_tensor {
  const char* dtype; /* As NumPy spells it: "float32", "bfloat16", ... */
  size_t ndim;
  const int64_t* shape;
  void* data;
} wb_tensor;

typedef enum wb_value_type {
  WB_NONE = 0,
  WB_BOOL = 1,   /* integer */
  WB_INT = 2,    /* integer */
  WB_FLOAT = 3,  /* real */
  WB_STRING = 4, /* text, in UTF-8 */
  WB_DTYPE = 5,  /* text */
  WB_LIST = 6,   /* items and item_count; their names are ignored */
  WB_TENSOR = 7  /* tensor */
} wb_value_type;

typedef struct wb_attribute {
  const char* name;
  int32_t type; /* A wb_value_type. */
  int64_t integer;
  double real;
  const char* text;
  const struct wb_attribute* items;
  size_t item_count;
  const wb_tensor* tensor;
} wb_attribute;

typedef struct wb_call {
  const wb_tensor* inputs; /* Flattened. Those that the op mutates are written back. */
  size_t input_count;
  /* How many of them go to each declared input: 0 for an absent one, any number for a dynamic
   * one. With no counts, each declared input gets one for as long as they last. */
  const size_t* counts;
  size_t count_count;
  const wb_attribute* attributes; /* Those left out have their defaults. */
  size_t attribute_count;
} wb_call;

typedef struct wb_slot {
  int32_t kind; /* 0 is a scalar; 1, 2 and 3 are an input's, output's and workspace's index. */
  uint64_t value;
} wb_slot;

typedef struct wb_launch {
  const char* entry;
  const void* binary;
  size_t binary_size;
  uint32_t blocks;
  const wb_slot* slots;
  size_t slot_count;
  const size_t* workspace_sizes; /* Of the whole call, so the same in each of its launches. */
  size_t workspace_count;
} wb_launch;

/* Each is called once with all of the results, or not at all. Copy what you want to keep. */
typedef int (*wb_take_tensors)(void* user, const wb_tensor* outputs, size_t count);
typedef int (*wb_take_launches)(void* user, const wb_launch* launches, size_t count);

/* A holder is an instance of an op, under an id of your choice. It outlives a reset, and works
 * again, with a new instance, once its op is registered again. */
typedef struct wb_op_callbacks {
  /* Does nothing if the id is a holder of that op already. */
  wb_status (*create_holder)(const char* op_type, const char* id);
  /* Sets *existed, if that is not null. */
  wb_status (*destroy_holder)(const char* id, int* existed);
  wb_status (*infer)(const char* id, const wb_call* call, wb_take_tensors take, void* user);
  wb_status (*compile)(const char* id, const wb_call* call);
  wb_status (*declare_launches)(const char* id, const wb_call* call, wb_take_launches take,
                                void* user);
  wb_status (*execute)(const char* id, const wb_call* call, wb_take_tensors take, void* user);
} wb_op_callbacks;

typedef struct wb_op {
  const char* op_type;
  const char* key;                  /* module:qualname:op_type */
  uint32_t capabilities;            /* A mask of wb_capability. */
  const wb_op_callbacks* callbacks; /* Valid for as long as this library is loaded. */
} wb_op;

/* Non-zero refuses the op, and stops the registration. */
typedef int (*wb_registrar)(void* user, const wb_op* op);

typedef struct wb_config {
  /* From `workbench config`. Both may be null in a process that is running Python already. */
  const char* python_library;
  const char* python_executable;
  /* The folder that holds the package and its native module, or null if Python finds them. */
  const char* package_path;
} wb_config;

typedef struct wb_bridge {
  uint32_t abi_version;
  /* Refused from a registration until the next reset. */
  wb_status (*set_config)(const wb_config* config);
  /* Starts Python if the process has none, and loads or reloads the entries that
   * WORKBENCH_OP_PATH and ASCEND_CUSTOM_OPP_PATH have now. */
  wb_status (*register_ops)(wb_registrar registrar, void* user);
  /* Drops every op and instance. Calls in progress finish. */
  wb_status (*reset)(void);
  /* Waits for calls in progress, resets, and finalizes Python if it started it. It is final. */
  wb_status (*shutdown)(void);
} wb_bridge;

__attribute__((visibility("default"))) wb_status wb_get_bridge(uint32_t abi_version,
                                                               const wb_bridge** bridge);

/* The message of this thread's last call, which is empty if that worked. */
__attribute__((visibility("default"))) const char* wb_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* WB_HOST_H_ */
