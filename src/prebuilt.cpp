// The prebuilt library: every function that is marked FULMEN_DETAIL_PREBUILT, compiled once.

// Without NDEBUG, GCC takes LibTorch's check of a moved-from IValue for a read through a null pointer.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#define FULMEN_DETAIL_BUILDING_PREBUILT

#include <fulmen/compile.hpp>
#include <fulmen/graph/onnx/any_batch.hpp>
#include <fulmen/weights.hpp>

template class fulmen::detail::FusedOptimizer<fulmen::detail::AdamRule<fulmen::optim::AdamOptions>>;
template class fulmen::detail::FusedOptimizer<fulmen::detail::AdamRule<fulmen::optim::AdamWOptions>>;
template class fulmen::detail::FusedOptimizer<fulmen::detail::MuonRule>;
template class fulmen::detail::FusedOptimizer<fulmen::detail::SgdRule>;
