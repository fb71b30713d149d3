#pragma once

#include <cstdint>
#include <functional>

namespace wb {

/// How many threads can run at once, the calling one included.
uint32_t ThreadCount();

/// Runs `block(i)` for each i below `count`, on this thread and the pool's, and `between` on this
/// thread after each of its own. The first exception stops new blocks from starting, and is thrown
/// once those in progress have ended.
void RunBlocks(uint32_t count, const std::function<void(uint32_t)>& block,
               const std::function<void()>& between);

}  // namespace wb
