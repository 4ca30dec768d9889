// The compiled part of <fulmen/onnx.hpp>, beside engine.cpp. Without its libraries it is empty.

#include <fulmen/base/requirements.hpp>

// Without NDEBUG, GCC takes LibTorch's check of a moved-from IValue for a read through a null pointer.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#if __has_include(<onnx/onnx_pb.h>) && __has_include(<google/protobuf/message.h>)
// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/graph/backends/onnx/export.cpp>
// NOLINTEND(bugprone-suspicious-include)
#endif
