#include <algorithm>
#include <memory>
#include <utility>

#include <fulmen/policies/compiled/replay.hpp>

namespace fulmen::detail::compiled {

Replay::Replay(const graph::EngineOptions& options, Report& training, Report& evaluation)
    : EvaluationReplay{options, evaluation}, engine_{options}, report_{training} {}

void Replay::begin_section(RunContext& run, bool is_followed) {
  is_in_section_ = true;
  if (is_followed) logs_.emplace(InPlace{[&] { return run.defer_logs(); }});
}

graph::Execution Replay::end_section(graph::Execution execution) {
  if (logs_) logs_->release();
  logs_.reset();
  report_.note(engine_, execution);
  return execution;
}

graph::Execution Replay::pause(at::Tensor& result, at::Tensor* loss, bool keeps_graph) {
  is_in_section_ = false;
  return end_section(engine_.pause(tensors_.results(result, logs_ ? &*logs_ : nullptr), loss, keeps_graph));
}

at::Tensor Replay::pause_with(at::Tensor result) {
  pause(result, nullptr, /*keeps_graph=*/false);
  return result;
}

void Replay::resume(RunContext& run) {
  loss_.reset();
  awaits_autograd_.reset();
  if (is_in_section_) return;
  logs_.reset();
  slot_ = std::min(slot_ + 1, last_slot);
  begin_section(run, engine_.resume(slot_));
}

void Replay::join_autograd() {
  awaits_autograd_ = std::make_shared<graph::Engine*>(&engine_);
  std::exchange(loss_, {}).register_hook(
      [name = report_.owner, awaiting = std::weak_ptr{awaits_autograd_}](const at::Tensor& seed) {
        const auto engine = awaiting.lock();
        if (!engine || *engine == nullptr) {
          misconfigured(
              "[{}] a replayed loss can be differentiated only once, before the next step. Let the other "
              "policy do so, or use SingleDevice.",
              name);
        }
        std::exchange(*engine, nullptr)->backward(seed);
      });
}

graph::Execution Replay::note_loss(graph::Execution execution) {
  report_.note(engine_, execution);
  report_.watch(engine_, execution);
  return execution;
}

const at::Tensor& Replay::one_like(const at::Tensor& loss) {
  if (!one_.defined() || one_.dtype() != loss.dtype() || one_.device() != loss.device()) one_ = loss.new_ones({});
  return one_;
}

Replay::~Replay() = default;

}  // namespace fulmen::detail::compiled
