// The compiled part of <fulmen/export_c.hpp>, beside engine.cpp.

#include <fulmen/base/requirements.hpp>

// Without NDEBUG, GCC takes LibTorch's check of a moved-from IValue for a read through a null pointer.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/export/c.cpp>
#include <fulmen/export/training_c.cpp>
// NOLINTEND(bugprone-suspicious-include)
