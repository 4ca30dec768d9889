#include <string>

#include <fulmen/policies/compiled/replay.hpp>

namespace fulmen::detail::compiled {

Replay::Replay(std::string_view strategy, const graph::EngineOptions& options, Report& training, Report& evaluation)
    : EvaluationReplay{options, evaluation}, strategy_{strategy}, engine_{options}, report_{training} {}

void Replay::begin_piece(RunContext& run, bool is_followed) {
  is_in_piece_ = true;
  if (is_followed) logs_.emplace(InPlace{[&] { return run.defer_logs(); }});
}

graph::Way Replay::end_piece(graph::Way way) {
  if (logs_) logs_->release();
  logs_.reset();
  report_.note(engine_, way);
  return way;
}

graph::Way Replay::pause(at::Tensor& result, at::Tensor* loss, bool keeps_graph) {
  is_in_piece_ = false;
  return end_piece(engine_.pause(tensors_.results(result, logs_ ? &*logs_ : nullptr), loss, keeps_graph));
}

at::Tensor Replay::pause_with(at::Tensor result) {
  pause(result, nullptr, /*keeps_graph=*/false);
  return result;
}

void Replay::resume(RunContext& run) {
  loss_.reset();
  awaits_autograd_.reset();
  if (is_in_piece_) return;
  logs_.reset();
  site_ = std::min(site_ + 1, last_site);
  begin_piece(run, engine_.resume(site_));
}

void Replay::join_autograd() {
  awaits_autograd_ = std::make_shared<graph::Engine*>(&engine_);
  std::exchange(loss_, {}).register_hook(
      [name = strategy_, awaiting = std::weak_ptr{awaits_autograd_}](const at::Tensor& seed) {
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

graph::Way Replay::note_loss(const RunContext& run, graph::Way way) {
  std::optional<std::string>& fallback = report_.stats.fallback;
  report_.note(engine_, way);
  eager_in_a_row_ = way == graph::Way::eager ? eager_in_a_row_ + 1 : 0;
  if (way != graph::Way::eager && engine_.site() == failing_site_) fallback.reset();
  if (way != graph::Way::eager || fallback || (!engine_.is_discouraged() && eager_in_a_row_ < most_eager_steps))
    return way;
  fallback = engine_.is_discouraged() ? engine_.failure() : graph::no_room;
  failing_site_ = engine_.site();
  if (!std::exchange(warned_, true)) {
    warn(fmt::format("[{}] training goes on eagerly from step {}: {}.", strategy_, run.global_step(), *fallback));
  }
  return way;
}

const at::Tensor& Replay::one_like(const at::Tensor& loss) {
  if (!one_.defined() || one_.dtype() != loss.dtype() || one_.device() != loss.device()) one_ = loss.new_ones({});
  return one_;
}

Replay::~Replay() = default;

}  // namespace fulmen::detail::compiled
