#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/randn_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/host/runtime.hpp>
#include <fulmen/policies/ipu/layout.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail::ipu {

namespace {

/// Each sparse tensor is replaced by the numbers that it stores.
Tensors stored_values(Tensors tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.is_sparse()) tensor = tensor._values();
  }
  return tensors;
}

/// PopART's rule: halve if more than 1e-7 of the scaled gradients exceed an eighth of float16's range, else double.
/// The scale stays among float16's normal powers of two.
double next_loss_scale(double scale, const Tensors& gradients) {
  constexpr double threshold = 0.125 * 65504;
  std::int64_t total = 0;
  std::int64_t within = 0;  // not the ones beyond, so that NaN counts against the scale
  for (const at::Tensor& values : stored_values(gradients)) {
    total += values.numel();
    within += values.abs().le(threshold).sum().item<std::int64_t>();
  }
  const bool too_many = static_cast<double>(total - within) > 1e-7 * static_cast<double>(total);
  return std::clamp(too_many ? scale / 2 : scale * 2, 0x1p-14, 0x1p15);
}

/// Keeps what the output mode asks for of one call's micro-batches, which arrive replica fastest.
class Outputs {
 public:
  Outputs(const Options& options, const Layout& layout) : mode_{options.output_mode()} {
    if (mode_ == OutputMode::final) period_ = layout.iterations * layout.accumulation;
    if (mode_ == OutputMode::every_n) period_ = options.output_return_period();
  }

  void add(std::int64_t step, std::int64_t replica, const Tensors& outputs) {
    if (mode_ == OutputMode::sum && step > 0) {
      Tensors& sums = pieces_.at(static_cast<std::size_t>(replica));
      sums = join_batches(std::vector{sums, outputs}, [](const Tensors& two) { return two[0].add(two[1].detach()); });
    } else if ((step + 1) % period_ == 0) {
      // A copy, because an output may be a weight or a buffer, which later steps change.
      pieces_.push_back(map_tensors(outputs, [](const at::Tensor& output) { return output.detach().clone(); }));
    }
  }

  [[nodiscard]] Tensors result() const { return pieces_.size() == 1 ? pieces_[0] : concatenate_batches(pieces_); }

 private:
  OutputMode mode_;
  std::int64_t period_ = 1;
  std::vector<Tensors> pieces_;
};

/// The loop that an IPU runs within one call, with the replicas taking turns.
class DeviceLoop {
 public:
  DeviceLoop(const Blueprint& blueprint, ReplicaBuffers& buffers, Call& call)
      : blueprint_{blueprint}, buffers_{buffers}, call_{call} {}

  Tensors run(HostExecutable::Forward forward, c10::function_ref<void()> update) {
    for (std::int64_t iteration = 0; iteration < layout_.iterations; ++iteration) {
      if (!blueprint_.training) {
        accumulate(iteration, forward);
        continue;
      }
      drop_gradients(blueprint_.parameters);
      const auto leave_no_gradients = c10::make_scope_exit([&] { drop_gradients(blueprint_.parameters); });
      accumulate(iteration, forward);
      if (!reduce()) continue;
      update();
      ++call_.updates;
    }
    return outputs_.result();
  }

 private:
  void accumulate(std::int64_t iteration, HostExecutable::Forward forward) {
    for (auto step = iteration * layout_.accumulation; step < (iteration + 1) * layout_.accumulation; ++step) {
      const std::vector<Tensors> inputs = read(step);
      for (std::int64_t replica = 0; replica < layout_.replicas; ++replica) {
        const auto turn = buffers_.turn(replica);
        // Each replica may change its inputs in place, unseen by the host and by the rest of its group.
        const Tensors& shared = inputs[static_cast<std::size_t>(layout_.group_of(replica))];
        const Tensors results = forward(map_tensors(shared, [](const at::Tensor& input) { return input.clone(); }));
        finish_micro_batch(results);
        outputs_.add(step, replica, results);
      }
    }
    buffers_.check_constant();
  }

  /// A step's micro-batches, one for each input group.
  [[nodiscard]] std::vector<Tensors> read(std::int64_t step) const {
    std::vector<Tensors> groups;
    for (std::int64_t slot = step * layout_.groups; slot < (step + 1) * layout_.groups; ++slot) {
      groups.push_back(map_tensors(call_.inputs, [&](const at::Tensor& input) {
        const std::int64_t rows = input.dim() > 0 ? input.size(0) / layout_.slots() : 0;
        at::Tensor part = input.dim() > 0 ? input.narrow(0, slot * rows, rows) : input;
        if (synthetic_ != 1 && synthetic_ != 2) return part;
        // Noise is no valid label or index, so whole numbers become 0.
        return synthetic_ == 2 && part.is_floating_point() ? at::randn_like(part) : at::zeros_like(part);
      }));
    }
    return groups;
  }

  void finish_micro_batch(const Tensors& results) const {
    check_finite(results, "an output");
    if (!blueprint_.training) return;
    if (results.empty() || results[0].numel() != 1) {
      misconfigured(
          "[ipu] training_step must return a loss with one element for every micro-batch: a device cannot skip one.");
    }
    (call_.loss_scale == 1 ? results[0] : results[0] * call_.loss_scale).backward();
  }

  /// Turns the summed, scaled gradients into those of the update. False if there must be none.
  bool reduce() {
    Tensors gradients;
    for (const at::Tensor& parameter : blueprint_.parameters) {
      if (parameter.grad().defined()) gradients.push_back(parameter.grad());
    }
    double divisor = call_.loss_scale;
    if (blueprint_.half && options_.training.automatic_loss_scaling()) {
      call_.loss_scale = next_loss_scale(call_.loss_scale, gradients);
      // An IPU would saturate; here infinity would ruin the weights.
      if (!std::ranges::all_of(stored_values(gradients), is_finite)) return false;
    }
    check_finite(gradients, "a gradient");
    if (options_.training.accumulation_and_replication_reduction_type() == ReductionType::mean) {
      divisor *= static_cast<double>(layout_.accumulation * layout_.replicas);
    }
    const at::NoGradGuard no_grad;
    for (const at::Tensor& gradient : gradients) gradient.div_(divisor);
    return true;
  }

  void check_finite(const Tensors& tensors, std::string_view what) const {
    if (!checks_values_ || std::ranges::all_of(stored_values(tensors), is_finite)) return;
    throw FloatingPointError{fmt::format("[ipu] floating-point exception: {} is infinite or not a number.", what)};
  }

  const Blueprint& blueprint_;
  ReplicaBuffers& buffers_;
  Call& call_;
  const Options& options_ = blueprint_.options;
  Layout layout_{options_};
  Outputs outputs_{options_, layout_};
  Json synthetic_ = options_.to_dict().value("syntheticDataMode", Json(0));  // PopART's mode: 1 is zeros and 2 is noise
  bool checks_values_ = options_.precision.floating_point_exceptions();
};

}  // namespace

HostExecutable::HostExecutable(const Blueprint& blueprint)
    : blueprint_{blueprint}, buffers_{blueprint.buffers, blueprint.options} {
  if (blueprint.training) check_one_process(blueprint.options);
}

Tensors HostExecutable::run_call(Call& call, Forward forward, c10::function_ref<void()> update) {
  // Dropout takes no generator but the global one, so that stands in for the device's. Its numbers follow from the seed
  // and the call's index alone, which lets a resumed run repeat them.
  std::optional<RandomDetour> generator;
  if (const auto seed = blueprint_.options.random_seed())
    generator.emplace(Devices{}, static_cast<std::uint64_t>(call.index), static_cast<std::uint64_t>(*seed));
  buffers_.attach();
  Tensors outputs = DeviceLoop{blueprint_, buffers_, call}.run(forward, update);
  buffers_.end_call();
  return outputs;
}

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
