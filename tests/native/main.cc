#include <iostream>

#include "testing.h"

int main() {
  size_t failed = 0;
  for (const auto& [name, test] : wb::testing::all_tests) {
    try {
      test();
    } catch (const std::exception& error) {
      std::cout << "FAILED " << name << ": " << error.what() << '\n';
      ++failed;
    }
  }
  std::cout << "core: " << wb::testing::all_tests.size() - failed << " passed, " << failed
            << " failed\n";
  return failed || wb::testing::all_tests.empty();
}
