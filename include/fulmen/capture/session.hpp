#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/capture/cache.hpp>
#include <fulmen/capture/last_check.hpp>
#include <fulmen/capture/observation.hpp>
#include <fulmen/capture/options.hpp>
#include <fulmen/capture/signature.hpp>
#include <fulmen/core/context.hpp>
#include <fulmen/core/holders.hpp>

namespace fulmen::detail::capture {

enum class Way : std::uint8_t { eager, observed, replayed };

/// Decides how each step of a run is carried out, and holds it from its forward to its backward pass.
class Session {
 public:
  /// Checks for a doubt that recurs are so many replays apart at least, so that they never cost more than replay saves.
  static constexpr std::int64_t replays_between_doubts = 32;
  static constexpr int most_wasted_recordings = 4;
  static constexpr std::int64_t eager_steps_before_warning = 200;

  Session(RunContext& run, const CapturedOptions& options, CapturedStats& stats)
      : run_{run}, options_{options}, stats_{stats}, cache_{static_cast<std::size_t>(options.max_recordings)} {}

  /// Begins a step, and runs forward if it is a replay. `batch` is taken apart, and `object` is the module as bytes.
  Way begin(const torch::nn::Module& module, std::span<const std::byte> object, Parts& batch) {
    if (checking_afterwards_) return Way::observed;
    end();
    const Way way = stats_.fallback ? Way::eager : choose(module, object, batch);
    if (way == Way::eager) ++stats_.eager;
    return way;
  }

  [[nodiscard]] Observation& observation() { return *observation_; }
  [[nodiscard]] const Recording& recording() const { return *recording_; }

  /// Whether the step that has begun is to become a recording, and so must `keep` a sample.
  [[nodiscard]] bool wants_sample() const { return recording_ == nullptr && !checking_afterwards_; }
  void keep(Sample sample) { sample_ = std::move(sample); }

  /// Ends a replayed forward pass: puts its results into a copy of the recorded output, and makes the `log` calls.
  void end_replayed_forward(Parts& output, at::Tensor& loss) {
    auto result = recording_->program.outputs().begin();
    for (at::Tensor* tensor : output.tensors) *tensor = copy_of(*result++);
    for (const auto& [name, value, options] : recording_->step.logs) {
      ScalarValue present = value;
      if (at::Tensor* tensor = tensor_in(present)) *tensor = copy_of(*result++);
      run_.log(name, present, options);
    }
    await_backward(loss);
  }

  /// Ends an observed forward pass. False after an objection: the output keeps its graph, and goes on eagerly.
  bool end_observed_forward(Parts& output, at::Tensor* loss, std::span<const std::byte> object) {
    watch_.changed(object);  // lending the log buffer may have stirred padding, which is no reason for doubt
    watch_.take_news();
    observation_->end_forward(loss, output);
    if (checking_afterwards_) return false;
    for (const auto& [name, value, options] : observation_->logs) run_.log(name, value, options);
    if (const auto& objection = observation_->recorder.objection) {
      fall_back(*objection);
    } else {
      await_backward(*loss);
    }
    return observation_.has_value();
  }

  /// The leaf that stands in for the loss of a step that is held, or undefined if the step is eager.
  [[nodiscard]] const at::Tensor& loss() const { return loss_; }

  /// The held step's backward pass, given the gradient of `loss()`, which is 1 if undefined.
  void backward(at::Tensor seed) {
    if (!seed.defined()) seed = one();
    if (observation_) {
      conclude(observation_->backward(seed));
    } else {
      recording_->program.backward(seed);
      const std::vector<at::Tensor>& leaves = recording_->step.leaves;
      for (std::size_t i = 0; i < leaves.size(); ++i) accumulate(leaves[i], recording_->program.gradient(i));
    }
    end();
  }

  /// Checks each recording that has been replayed since its last check, and that `module` as it is would still use.
  void check_last_replays(const torch::nn::Module& module) {
    end();
    Parts present;
    {
      const GradientsOn as_in_a_step;
      watch_.note(module, present);
    }
    const ScopedValue checking{checking_afterwards_, true};
    for (Recording* recording : cache_.unchecked(present.rest)) {
      if (!claim_recording_key()) return;
      const Sample& sample = recording->sample;
      const auto problem = check_afterwards(*recording, observation_.emplace(run_.device()),
                                            [&] { sample.run_step(run_, sample.batch.get()); });
      end();
      if (!problem) continue;
      stats_.fallback = explained(*problem, *recording);
      warn(
          fmt::format("[Captured] the check at the end of training failed: {}. Train with SingleDevice, or keep what "
                      "changes in a tensor.",
                      *stats_.fallback));
      return;
    }
  }

  /// Lets go of the step that is held.
  void end() noexcept {
    if (recording_ != nullptr) std::exchange(recording_, nullptr)->program.memory().unbind();
    observation_.reset();
    sample_ = {};
    inputs_.clear();
    loss_.reset();
  }

 private:
  static constexpr const char* key_is_taken = "another library uses LibTorch's dispatch key Fake";

  Way choose(const torch::nn::Module& module, std::span<const std::byte> object, Parts& batch) {
    for (const at::Tensor* tensor : batch.tensors) {
      if (!is_plain(*tensor)) return give_up("the batch holds a sparse or otherwise special tensor");
      if (tensor->requires_grad()) return give_up("a tensor of the batch requires a gradient");
      note_layout(*tensor, batch);
      inputs_.push_back(*tensor);
    }
    const bool new_epoch = std::exchange(epoch_, run_.current_epoch()) != run_.current_epoch();
    if (watch_.changed(object) || new_epoch) cache_.doubt_all(watch_.take_news());
    watch_.note(module, batch);

    recording_ = cache_.find(batch.rest);
    if (recording_ == nullptr) return choose_without_recording(batch.rest);
    eager_in_a_row_ = 0;
    if (!is_check_due(*recording_)) {
      if (!recording_->try_forward(inputs_)) return give_up(other_answer);
      ++recording_->replays;
      ++stats_.replayed;
      return Way::replayed;
    }
    if (!claim_recording_key()) return give_up(key_is_taken);  // the library that claimed it may have been unloaded
    ++stats_.checked;
    observation_.emplace(run_.device()).rehearsal.emplace(*recording_).forward(inputs_);
    return Way::observed;
  }

  Way choose_without_recording(const Signature& signature) {
    if (cache_.wasted() >= most_wasted_recordings) {
      return give_up("the step reads a tensor that is replaced all the time, not changed in place");
    }
    if (!cache_.admits(signature)) {
      if (++eager_in_a_row_ == eager_steps_before_warning && !std::exchange(warned_of_misses_, true)) {
        warn(
            fmt::format("[Captured] {} steps in a row ran eagerly, because the batches' shapes or numbers or the "
                        "parameters' storage keep changing. Pad batches to a few shapes, or raise max_recordings.",
                        eager_in_a_row_));
      }
      inputs_.clear();
      return Way::eager;
    }
    if (!claim_recording_key()) return give_up(key_is_taken);
    ++stats_.recorded;
    signature_ = signature;
    observation_.emplace(run_.device());
    return Way::observed;
  }

  /// Draws the consequences from an observed step.
  void conclude(Step step) {
    if (const auto& objection = observation_->recorder.objection) {
      fall_back(*objection);
    } else if (const auto& difference = observation_->difference) {
      fall_back(explained(*difference, *recording_));
    } else if (recording_ == nullptr) {
      cache_.add(std::move(signature_), std::move(step), std::move(sample_));
      watch_.forget_changes();
    } else {
      ++recording_->checks;
      recording_->replays_at_check = recording_->replays;
      if (std::exchange(recording_->in_doubt, false)) recording_->replays_at_doubt = recording_->replays;
    }
  }

  [[nodiscard]] bool is_check_due(const Recording& recording) const {
    if (recording.checks < options_.initial_checks) return true;
    if (recording.unchecked_replays() >= options_.check_every_n_steps) return true;
    return recording.in_doubt &&
           (!recording.replays_at_doubt || recording.replays - *recording.replays_at_doubt >= replays_between_doubts);
  }

  void await_backward(at::Tensor& loss) { loss_ = loss.set_requires_grad(true); }

  const at::Tensor& one() {
    if (!one_.defined() || one_.dtype() != loss_.dtype() || one_.sizes() != loss_.sizes() ||
        one_.device() != loss_.device()) {
      one_ = loss_.new_ones(loss_.sizes());
    }
    return one_;
  }

  static std::string explained(const std::string& difference, const Recording& recording) {
    if (difference == other_answer) return difference;  // every replay has verified it
    const std::int64_t replays = recording.unchecked_replays();
    return fmt::format("{}, so it depends on something besides tensors{}", difference,
                       replays == 0 ? "" : fmt::format(". Up to {} replays since the last check missed that", replays));
  }

  void fall_back(std::string reason) {
    stats_.fallback = std::move(reason);
    end();
    cache_.clear();
    warn(fmt::format("[Captured] training goes on eagerly from step {}: {}.", run_.global_step(), *stats_.fallback));
  }

  Way give_up(std::string reason) {
    fall_back(std::move(reason));
    return Way::eager;
  }

  RunContext& run_;
  CapturedOptions options_;
  CapturedStats& stats_;
  Cache cache_;
  ModuleWatch watch_;
  std::int64_t epoch_ = 0;
  std::int64_t eager_in_a_row_ = 0;
  bool warned_of_misses_ = false;
  bool checking_afterwards_ = false;
  at::Tensor one_;

  // Of the step that is held.
  Recording* recording_ = nullptr;
  std::optional<Observation> observation_;
  Signature signature_;
  Sample sample_;
  std::vector<at::Tensor> inputs_;
  at::Tensor loss_;
};

}  // namespace fulmen::detail::capture
