#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/host/unemulated.hpp>

namespace fulmen::detail::ipu {

void warn_of_unemulated(const Options& options, std::set<std::string>& said) {
  const auto say = [&](bool applies, const std::string& text) {
    if (applies && said.insert(text).second) warn("[EmulatedIpu] " + text);
  };
  const Json& values = options.to_dict();
  const auto rounding = [&](const std::string& setter, const char* key, const Json& neutral) {
    say(values.value(key, neutral) != neutral,
        setter + " is stored but not emulated: it changes only an IPU's rounding.");
  };
  rounding("enable_stable_norm", "enableStableNorm", false);
  rounding("enable_stochastic_rounding", "enableStochasticRounding", false);
  rounding("partials_type", "partialsTypeMatMuls", nullptr);
  rounding("mean_accumulation_and_replication_reduction_strategy", "meanAccumulationAndReplicationReductionStrategy",
           MeanReductionStrategy::post);
  say(values.at("instrumentWithHardwareCycleCounter") == true,
      "log_cycle_count needs hardware, so nothing is counted.");
}

void check_one_process(const Options& training) {
  if (training.distributed.num_processes() == 1) return;
  misconfigured(
      "[EmulatedIpu] this is one of {} processes, which would exchange no gradients, so each would train on only its "
      "share of the data. Start it without mpirun and raise devices, or call distributed.disable() on training_opts.",
      training.distributed.num_processes());
}

}  // namespace fulmen::detail::ipu
