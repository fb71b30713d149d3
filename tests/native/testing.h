#pragma once

// Just enough of a test framework that the core's tests need nothing but a compiler.

#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"

namespace wb::testing {

inline std::vector<std::pair<const char*, void (*)()>> all_tests;

inline void Check(bool holds, const std::string& what, const char* file, int line) {
  if (!holds) throw std::logic_error(std::string(file) + ":" + std::to_string(line) + ": " + what);
}

/// What went wrong, or nothing if `action` threw that fault with `text` in its message.
inline std::string Mismatch(const std::function<void()>& action, Fault fault, const char* text) {
  try {
    action();
  } catch (const Error& error) {
    const bool fits =
        error.fault() == fault && std::string(error.what()).find(text) != std::string::npos;
    return fits ? "" : std::string("threw ") + error.what();
  }
  return "threw nothing";
}

}  // namespace wb::testing

#define TEST(name)                                              \
  static void name();                                           \
  [[maybe_unused]] static const bool name##_listed =            \
      (wb::testing::all_tests.emplace_back(#name, name), true); \
  static void name()

#define CHECK(...) \
  wb::testing::Check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

#define CHECK_FAILS(statement, fault, text)                                                        \
  do {                                                                                             \
    const std::string problem = wb::testing::Mismatch([&] { statement; }, wb::Fault::fault, text); \
    wb::testing::Check(problem.empty(), problem, __FILE__, __LINE__);                              \
  } while (false)
