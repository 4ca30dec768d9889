// The compiled part of <fulmen/ipu.hpp>.

#include <fulmen/base/requirements.hpp>

// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/policies/ipu/host/buffers.cpp>
#include <fulmen/policies/ipu/host/runtime.cpp>
#include <fulmen/policies/ipu/option_groups.cpp>
#include <fulmen/policies/ipu/options.cpp>
#include <fulmen/policies/ipu/settings.cpp>
#include <fulmen/policies/ipu/stage_model.cpp>
#include <fulmen/policies/ipu/strategy.cpp>
// NOLINTEND(bugprone-suspicious-include)
