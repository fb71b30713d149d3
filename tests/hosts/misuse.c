/* Misuses the ABI, from plain C, and prints the line of any step that does not give its status. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wb/host.h>

#define EXPECT(status, step)                                          \
  if ((step) != (status) || !*wb_last_error() != ((status) == WB_OK)) \
  printf("line %d: %s\n", __LINE__, wb_last_error())

static const wb_op_callbacks* ops;
static int registered;

static int take_op(void* refuse, const wb_op* op) {
  ops = op->callbacks;
  ++registered;
  return refuse != NULL;
}

static int take_tensors(void* count, const wb_tensor* outputs, size_t n) {
  *(size_t*)count = n ? n + outputs[0].shape[0] : 0;
  return 0;
}

static int take_launches(void* blocks, const wb_launch* launches, size_t n) {
  *(size_t*)blocks = n * launches[0].blocks * !strcmp(launches[0].entry, "npu");
  return 0;
}

int main(int argc, char** argv) {
  const wb_bridge* bridge;
  const wb_config config = {argv[1], argv[2], NULL};
  float values[2] = {1, 2};
  const int64_t shape[1] = {2};
  wb_tensor x = {"float32", 1, shape, values};
  const wb_attribute items[2] = {{.type = WB_INT, .integer = 3}, {.type = WB_INT, .integer = 4}};
  const wb_attribute steps = {.name = "steps", .type = WB_LIST, .items = items, .item_count = 2};
  const wb_call call = {&x, 1, NULL, 0, &steps, 1}, bare = {&x, 1, NULL, 0, NULL, 0}, empty = {0};
  size_t seen = 0;
  int existed = 1;

  EXPECT(WB_WRONG_VERSION, wb_get_bridge(WB_ABI_VERSION + 1, &bridge));
  EXPECT(WB_INVALID_ARGUMENT, wb_get_bridge(WB_ABI_VERSION, NULL));
  EXPECT(WB_OK, wb_get_bridge(WB_ABI_VERSION, &bridge));
  EXPECT(WB_OK, bridge->reset());
  EXPECT(WB_WRONG_STATE, bridge->register_ops(take_op, NULL));
  EXPECT(WB_INVALID_ARGUMENT, bridge->set_config(NULL));
  EXPECT(WB_OK, bridge->set_config(&config));
  EXPECT(WB_INVALID_ARGUMENT, bridge->register_ops(NULL, NULL));
  setenv("WORKBENCH_OP_PATH", "nowhere", 1);
  EXPECT(WB_LOAD_FAILED, bridge->register_ops(take_op, NULL));
  setenv("WORKBENCH_OP_PATH", argv[argc - 1], 1);
  EXPECT(WB_REFUSED, bridge->register_ops(take_op, &seen));
  EXPECT(WB_OK, bridge->register_ops(take_op, NULL));
  EXPECT(WB_WRONG_STATE, bridge->set_config(&config));

  EXPECT(WB_NOT_FOUND, ops->create_holder("nothing", "a"));
  EXPECT(WB_INVALID_ARGUMENT, ops->create_holder("bump", NULL));
  EXPECT(WB_OK, ops->create_holder("bump", "a"));
  EXPECT(WB_OK, ops->create_holder("bump", "a"));
  EXPECT(WB_OK, ops->create_holder("Npu", "b"));
  EXPECT(WB_NOT_FOUND, ops->execute("c", &call, take_tensors, &seen));
  EXPECT(WB_INVALID_ARGUMENT, ops->execute("a", NULL, take_tensors, &seen));
  EXPECT(WB_INVALID_ARGUMENT, ops->execute("a", &empty, take_tensors, &seen));
  EXPECT(WB_UNSUPPORTED, ops->infer("a", &call, take_tensors, &seen));
  EXPECT(WB_UNSUPPORTED, ops->compile("a", &call));
  EXPECT(WB_OK, ops->execute("a", &call, take_tensors, &seen));
  printf("%d %g %zu ", registered, values[1], seen);
  EXPECT(WB_OK, ops->declare_launches("b", &bare, take_launches, &seen));
  x.data = NULL;
  EXPECT(WB_INVALID_ARGUMENT, ops->execute("a", &call, take_tensors, &seen));

  EXPECT(WB_OK, bridge->reset());
  EXPECT(WB_OK, bridge->set_config(&config));
  unsetenv("WORKBENCH_OP_PATH");
  EXPECT(WB_OK, bridge->register_ops(take_op, NULL));
  EXPECT(WB_NOT_FOUND, ops->infer("b", &bare, take_tensors, &seen));
  EXPECT(WB_OK, ops->destroy_holder("c", &existed));
  EXPECT(WB_OK, bridge->shutdown());
  EXPECT(WB_WRONG_STATE, ops->infer("b", &bare, take_tensors, &seen));
  EXPECT(WB_WRONG_STATE, bridge->register_ops(take_op, NULL));
  EXPECT(WB_OK, ops->destroy_holder("a", NULL));
  EXPECT(WB_OK, bridge->reset());
  EXPECT(WB_OK, bridge->shutdown());
  printf("%zu %d %d\n", seen, registered, existed);
  return 0;
}
