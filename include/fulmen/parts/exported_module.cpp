// The compiled part of <fulmen/exported_module.hpp>.

#include <fulmen/base/requirements.hpp>

// Without NDEBUG, GCC takes LibTorch's check of a moved-from IValue for a read through a null pointer.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/weights/exported_module.cpp>
// NOLINTEND(bugprone-suspicious-include)
