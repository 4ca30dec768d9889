#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/config/arguments.hpp>
#include <fulmen/policies/ipu/enums.hpp>
#include <fulmen/policies/ipu/option_groups.hpp>

// The arguments that are more than a literal or an enum. Each is its setter's first.

namespace fulmen::detail::ipu {

/// The calls in `poptorch.Type(...).method(...)`, from the constructor on.
inline std::span<const Link> construction(const Arguments& arguments) {
  const std::span<const Link> chain = arguments.at(0).chain;
  return chain.subspan(!chain.empty() && chain[0].name == "poptorch" && !chain[0].called ? 1 : 0);
}

inline TensorLocationSettings tensor_location(const Arguments& arguments) {
  const auto calls = construction(arguments);
  if (calls.empty() || calls[0].name != "TensorLocationSettings" || !calls[0].arguments.empty() ||
      !std::ranges::all_of(calls, &Link::called)) {
    arguments.mismatch(0, "poptorch.TensorLocationSettings() and calls on it");
  }
  TensorLocationSettings where;
  for (const Link& call : calls.subspan(1)) {
    const auto size = [&] { return Arguments{call, {"min_elements"}}.whole(0); };
    const auto use = [&]() -> std::optional<bool> {
      const Arguments flag{call, {"use"}};
      return flag.given(0) && flag.is_none(0) ? std::nullopt : std::optional{flag.flag_or_true(0)};
    };
    if (call.name == "minElementsForOffChip") {
      where.min_elements_for_off_chip = size();
    } else if (call.name == "minElementsForReplicatedTensorSharding") {
      where.min_elements_for_replicated_tensor_sharding = size();
    } else if (call.name == "useIOTilesToLoad") {
      where.use_io_tiles_to_load = use();
    } else if (call.name == "useIOTilesToStore") {
      where.use_io_tiles_to_store = use();
    } else if (call.name == "useOnChipStorage") {
      where.use_on_chip_storage = use();
    } else if (call.name == "useReplicatedTensorSharding") {
      where.use_replicated_tensor_sharding = use();
    } else {
      misconfigured("TensorLocationSettings has no method {}.", call.name);
    }
  }
  return where;
}

inline std::pair<Execution, std::vector<std::string>> execution_strategy(const Arguments& arguments) {
  constexpr auto kinds = spelling(Execution{}).values;
  const auto calls = construction(arguments);
  const auto index = std::ranges::find(kinds, calls.size() == 1 ? calls[0].name : "?") - kinds.begin();
  const auto names_block = [](const Argument& stage) { return stage.literal.is_string() && stage.keyword.empty(); };
  if (index == std::ssize(kinds) || !calls[0].called || !std::ranges::all_of(calls[0].arguments, names_block)) {
    arguments.mismatch(
        0,
        R"(a strategy with a block's name for each stage, as in poptorch.ShardedExecution("a", "b"); AutoStage and Stage are not supported)");
  }
  std::vector<std::string> stages;
  for (const Argument& stage : calls[0].arguments) stages.push_back(stage.literal.get<std::string>());
  return {static_cast<Execution>(index), std::move(stages)};
}

inline std::map<std::int64_t, double> memory_proportions(const Arguments& arguments) {
  constexpr auto wanted = R"(a dictionary such as {"IPU0": 0.35})";
  if (!arguments.at(0).literal.is_object()) arguments.mismatch(0, wanted);
  std::map<std::int64_t, double> proportions;
  for (const auto& [key, share] : arguments.literal(0).get_ref<const Json::object_t&>()) {
    if (!key.starts_with("IPU") || !share.is_number()) arguments.mismatch(0, wanted);
    std::int64_t index = 0;
    const auto [end, error] = std::from_chars(key.data() + 3, key.data() + key.size(), index);
    if (error != std::errc{} || end != key.data() + key.size()) arguments.mismatch(0, wanted);
    proportions[index] = share.get<double>();
  }
  return proportions;
}

inline PartialsType partials_type(const Arguments& arguments) {
  const std::string name = arguments.name(0);
  if (name == "half" || name == "float16") return PartialsType::float16;
  if (name == "float" || name == "float32") return PartialsType::float32;
  arguments.mismatch(0, "torch.float or torch.half");
}

}  // namespace fulmen::detail::ipu
