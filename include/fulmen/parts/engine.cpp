// The compiled part of <fulmen/compile.hpp> and <fulmen/capture.hpp>. It needs kernels.cpp. Always optimize it.

#include <fulmen/base/requirements.hpp>

// Without NDEBUG, GCC takes LibTorch's check of a moved-from IValue for a read through a null pointer.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/graph/engine.cpp>
#include <fulmen/graph/export/decompose_fully.cpp>
#include <fulmen/graph/export/recording.cpp>
#include <fulmen/graph/ir/size.cpp>
#include <fulmen/graph/ops/table.cpp>
#include <fulmen/policies/compiled/function.cpp>
#include <fulmen/policies/compiled/replay.cpp>
#include <fulmen/policies/compiled/report.cpp>
#include <fulmen/policies/compiled/update.cpp>
// NOLINTEND(bugprone-suspicious-include)
