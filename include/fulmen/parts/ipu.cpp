// The compiled part of <fulmen/ipu.hpp>.

#include <fulmen/base/requirements.hpp>

// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/policies/ipu/combined_loader.cpp>
#include <fulmen/policies/ipu/config/error.cpp>
#include <fulmen/policies/ipu/host/buffers.cpp>
#include <fulmen/policies/ipu/host/generator.cpp>
#include <fulmen/policies/ipu/host/gradients.cpp>
#include <fulmen/policies/ipu/host/outputs.cpp>
#include <fulmen/policies/ipu/host/report.cpp>
#include <fulmen/policies/ipu/host/runtime.cpp>
#include <fulmen/policies/ipu/host/unemulated.cpp>
#include <fulmen/policies/ipu/layout.cpp>
#include <fulmen/policies/ipu/limits.cpp>
#include <fulmen/policies/ipu/models.cpp>
#include <fulmen/policies/ipu/option_groups.cpp>
#include <fulmen/policies/ipu/options.cpp>
#include <fulmen/policies/ipu/reconcile.cpp>
#include <fulmen/policies/ipu/refusals.cpp>
#include <fulmen/policies/ipu/settings.cpp>
#include <fulmen/policies/ipu/stage_model.cpp>
#include <fulmen/policies/ipu/strategy.cpp>
#include <fulmen/policies/ipu/tensors.cpp>
// NOLINTEND(bugprone-suspicious-include)
