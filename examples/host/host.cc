// A program that runs workbench ops and knows nothing of Python. See docs/embedding.md.
//
// Usage: host PYTHON_LIBRARY PYTHON_EXECUTABLE PLUGIN_FOLDER
// It edits scale.py in that folder, so give it a copy.

#include <wb/host.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

const wb_op_callbacks* ops = nullptr;

void Check(wb_status status) {
  if (status != WB_OK) throw std::runtime_error(wb_last_error());
}

int Register(void*, const wb_op* op) {
  std::cout << "registered " << op->op_type << ", capabilities " << op->capabilities << '\n';
  ops = op->callbacks;
  return 0;
}

/// A call of Scale on three floats.
struct ScaleCall {
  explicit ScaleCall(double factor) { attribute.real = factor; }

  wb_status Run() {
    const auto take = [](void* self, const wb_tensor* outputs, size_t) {
      const auto* first = static_cast<const float*>(outputs[0].data);
      static_cast<ScaleCall*>(self)->result.assign(first, first + outputs[0].shape[0]);
      return 0;
    };
    return ops->execute("scale-0", &call, take, this);
  }

  float values[3] = {1, 2, 3};
  int64_t shape[1] = {3};
  wb_tensor input{"float32", 1, shape, values};
  wb_attribute attribute{"factor", WB_FLOAT, 0, 0, nullptr, nullptr, 0, nullptr};
  wb_call call{&input, 1, nullptr, 0, &attribute, 1};
  std::vector<float> result;
};

void RunOnThreads() {
  std::vector<float> last(4);
  std::vector<std::thread> threads;
  for (size_t i = 0; i < last.size(); ++i) {
    threads.emplace_back([i, &last] {
      ScaleCall scale(i + 1.0);
      for (int round = 0; round < 50 && scale.Run() == WB_OK; ++round) last[i] = scale.result[2];
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::cout << "threads got";
  for (const float value : last) std::cout << ' ' << value;
  std::cout << '\n';
}

void Edit(const std::string& path, const std::string& from, const std::string& to) {
  std::ostringstream read;
  read << std::ifstream(path).rdbuf();
  std::string text = read.str();
  std::ofstream(path) << text.replace(text.find(from), from.size(), to);
}

void Tour(const wb_config& config, const std::string& plugins) {
  const wb_bridge* bridge = nullptr;
  Check(wb_get_bridge(WB_ABI_VERSION, &bridge));
  Check(bridge->set_config(&config));
  setenv("ASCEND_CUSTOM_OPP_PATH", plugins.c_str(), 1);
  Check(bridge->register_ops(Register, nullptr));
  if (!ops) throw std::runtime_error("no op was found in " + plugins);
  Check(ops->create_holder("Scale", "scale-0"));

  ScaleCall twice(2);
  const auto print = [](void*, const wb_tensor* outputs, size_t) {
    std::cout << "inferred " << outputs[0].dtype << '[' << outputs[0].shape[0] << "]\n";
    return 0;
  };
  Check(ops->infer("scale-0", &twice.call, print, nullptr));
  Check(ops->compile("scale-0", &twice.call));
  RunOnThreads();

  const wb_status status = ScaleCall(0).Run();
  std::cout << "status " << status << ": " << wb_last_error() << '\n';

  Check(bridge->reset());
  Edit(plugins + "/scale.py", "BIAS = 0.0", "BIAS = 0.5");
  Check(bridge->register_ops(Register, nullptr));
  Check(twice.Run());
  std::cout << "after the edit, the same holder got " << twice.result[2] << '\n';

  Check(ops->destroy_holder("scale-0", nullptr));
  Check(bridge->shutdown());
  std::cout << "shut down" << std::endl;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::runtime_error("usage: host PYTHON_LIBRARY PYTHON_EXECUTABLE PLUGINS");
    Tour({argv[1], argv[2], nullptr}, argv[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
