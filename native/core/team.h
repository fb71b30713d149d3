#pragma once

#include <cstdint>
#include <functional>

namespace wb {

/// Runs `work(thread)` on each thread of the OpenMP team that a library such as PyTorch has brought
/// into the process, with this one as thread 0. False if there is no team that is fit to use.
///
/// Its threads spin for milliseconds after each of that library's ops. Threads of our own would
/// have to fight them for the cores, and a kernel between two such ops would get only one.
bool RunOnOpenMpTeam(const std::function<void(uint32_t)>& work);

}  // namespace wb
