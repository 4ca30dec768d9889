#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <fulmen/base/holders.hpp>
#include <fulmen/graph/cache.hpp>
#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/record/follower.hpp>
#include <fulmen/graph/record/registration.hpp>
#include <fulmen/graph/run/in_place.hpp>

namespace fulmen::detail::graph {

/// Follows a step's code, and computes the step with the program for its path. Each *site*, such as one optimizer's
/// step or one piece of a step, has its own recordings and its own record of failures.
class Replayer {
 public:
  /// After so many failures in a row it tries less and less often.
  static constexpr int patience = 3;

  explicit Replayer(const EngineOptions& options)
      : options_{options}, follower_{options.exact ? nullptr : change_lists} {
    enter(0);
  }

  [[nodiscard]] bool is_exact() const { return options_.exact; }

  /// The present one, to which the next three refer.
  [[nodiscard]] std::size_t site() const { return site_number_; }
  [[nodiscard]] const Cache& cache() const { return site_->cache; }
  /// Why the latest step that it tried ran eagerly.
  [[nodiscard]] const std::string& failure() const { return site_->failure; }
  [[nodiscard]] bool is_discouraged() const { return site_->failures >= patience; }

  /// Those of all sites.
  [[nodiscard]] std::vector<std::string> explanations() const {
    std::vector<std::string> all;
    for (const auto& [number, site] : sites_) {
      for (const auto& recording : site.cache.all()) all.push_back(recording->program.explanation());
    }
    return all;
  }

  /// Begins a step. If this says true, run its code through `follow` and then call `forward` or `evaluate`. Otherwise
  /// just run it, unless it has further pieces.
  bool wants(std::span<const at::Tensor* const> batch, std::size_t site = 0) {
    release();
    layouts_.clear();
    for (const at::Tensor* tensor : batch) encode_layout(*tensor, layouts_);
    follower_.take_batch(batch);
    return begin_piece(site);
  }

  /// If the code throws, what it has done so far takes effect.
  void follow(c10::function_ref<void()> code) {
    try {
      const CatchingCalls listening = follower_.listen();
      if (!is_followed_) follower_.hear(false);
      code();
    } catch (...) {
      follower_.give_up("the step throws");
      release();
      throw;
    }
  }

  /// Makes the tensors that the code has handed over real. Unless the way is eager, they have no history, and
  /// `backward` can follow. `loss` is among them, or null.
  Way forward(std::span<at::Tensor* const> results, at::Tensor* loss) {
    if (loss != nullptr) return end_piece(results, loss, /*keeps_graph=*/false, /*is_last=*/true);
    follower_.give_up("the step returns no loss");
    release();
    return Way::eager;
  }

  /// Likewise for a step, or its last piece, that backward does not follow.
  Way evaluate(std::span<at::Tensor* const> results) {
    for (const at::Tensor* tensor : results) {
      if (tensor->requires_grad() && follower_.placeholder_behind(*tensor) != nullptr) {
        follower_.give_up("it returns a tensor that requires a gradient");
      }
    }
    const Way way = end_piece(results, nullptr, /*keeps_graph=*/false, /*is_last=*/true);
    release();
    return way;
  }

  /// Ends a piece from within `follow`, as `forward` would, and hears no call until `resume`.
  Way pause(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph) {
    follower_.hear(false);
    return end_piece(results, loss, keeps_graph, /*is_last=*/false);
  }

  /// Begins the next piece, and says whether it is followed. One that has placeholders left over stays at their site.
  bool resume(std::size_t site) {
    if (carries_ && !follower_.is_pending()) fail(*follower_.reason());
    release_piece();
    if (carries_) {
      may_learn_ = may_learn_ && cache().can_make_room();
      follower_.begin(cache().paths(), may_learn_);
      is_followed_ = true;
    } else {
      begin_piece(site);
    }
    follower_.hear(is_followed_);
    return is_followed_;
  }

  /// Makes the present piece eager.
  void give_up(std::string reason) { follower_.give_up(std::move(reason)); }

  /// Whether backward would have to run code of the user's, so that the gradients must pass through autograd.
  [[nodiscard]] bool parameters_have_hooks() const {
    return std::ranges::any_of(recording_->program.gradients(),
                               [&](const Effect& gradient) { return has_hooks(owner_of(gradient)); });
  }

  /// What `backward` is to do to a parameter, or null if it cannot update it.
  [[nodiscard]] Update* update_for(const at::Tensor& parameter) {
    const std::span<const Effect> gradients = recording_->program.gradients();
    for (std::size_t tries = 0; tries < gradients.size(); ++tries) {
      next_gradient_ = next_gradient_ + 1 < gradients.size() ? next_gradient_ + 1 : 0;  // they mostly come in order
      const Effect& gradient = gradients[next_gradient_];
      if (gradient.input == none || !owner_of(gradient).is_same(parameter)) continue;
      const bool is_safe = is_alone(follower_.step().inputs.all()[gradient.input]);
      return is_safe ? recording_->program.update_for(next_gradient_) : nullptr;
    }
    return nullptr;
  }

  /// Adds to the parameters' gradients as autograd would. `seed` is the gradient of the loss.
  void backward(const at::Tensor& seed) {
    const auto afterwards = c10::make_scope_exit([&] { release_piece(); });
    const bool hooked = parameters_have_hooks();
    recording_->program.backward(
        follower_.step(), workspace_, seed, [&](const at::Tensor& leaf, const at::Tensor& gradient) {
          if (is_spent(leaf)) refuse_second_backward();
          if (!leaf.requires_grad()) return;
          if (leaf.sizes() != gradient.sizes()) refuse_reshaped_parameter();
          hooked || (leaf.grad().defined() && leaf.grad().is_sparse()) ? leaf.backward(gradient)
                                                                       : accumulate(leaf, gradient);
        });
  }

  /// Lets go of the present step.
  void release() noexcept {
    carries_ = false;
    release_piece();
  }

 private:
  struct Site {
    Cache cache;
    std::string failure{};
    int failures = 0;
    std::int64_t pause = 0;
  };

  void enter(std::size_t site) {
    if (site_ == nullptr || site != site_number_)
      site_ = &sites_.try_emplace(site, InPlace{[&] { return Site{Cache{options_.max_recordings}}; }}).first->second;
    site_number_ = site;
  }

  bool begin_piece(std::size_t site) {
    enter(site);
    is_followed_ = is_worth_following();
    is_followed_ ? follower_.begin(cache().paths(), may_learn_) : follower_.stand_aside();
    return is_followed_;
  }

  Way end_piece(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph, bool is_last) {
    if (!std::exchange(is_followed_, false)) return Way::eager;
    const PendingStep& step = follower_.step();
    if (loss == nullptr && follower_.is_pending() && step.path.size() == (is_last ? 0 : step.carried_calls)) {
      if (!carries_) release();
      return Way::idle;
    }
    auto unless_held = c10::make_scope_exit([&] { release(); });
    targets_.clear();
    ending_.outputs.clear();
    std::tie(ending_.has_loss, ending_.keeps_graph, ending_.is_last) =
        std::tuple{loss != nullptr, keeps_graph, is_last};
    if (loss != nullptr && !note_output(loss))
      follower_.give_up("the loss does not come from the step's own operations");
    for (at::Tensor* tensor : results) {
      if (tensor != loss) note_output(tensor);
    }
    const Way way = follower_.end(ending_) ? choose() : Way::eager;
    if (way == Way::eager || !compute()) {
      fail(*follower_.reason());
      return Way::eager;
    }
    if (!carries_) site_->failures = 0;
    site_->cache.use(*recording_, way == Way::replayed);
    unless_held.release();
    return way;
  }

  void release_piece() noexcept {
    if (recording_ != nullptr) std::exchange(recording_, nullptr)->program.release();
    read_by_backward_.clear();
    carries_ = carries_ && follower_.is_pending();
    if (!carries_) follower_.release();
  }

  bool is_worth_following() {
    Cache& cache = site_->cache;
    const bool recurs = cache.begin_step(layouts_);
    if (site_->pause > 0) {
      --site_->pause;
      return false;
    }
    may_learn_ = recurs ? cache.can_make_room() : !options_.exact && cache.has_room();
    if (!may_learn_ && !cache.has_recording_for(layouts_)) return false;
    if (is_catching_calls()) return fail("it runs within another recorded step");
    if (registered_ != &torch::autograd::Engine::get_default_engine()) registered_ = register_with_libtorch();
    return registered_ != nullptr || fail(cannot_register);
  }

  /// Does what autograd's accumulator would, and tells those who wait for it, as `Ddp` does.
  static void accumulate(const at::Tensor& leaf, const at::Tensor& gradient) {
    if (at::Tensor& total = leaf.mutable_grad(); total.defined()) {
      const c10::NoGradGuard no_grad;
      total.add_(gradient);
    } else {
      total = gradient;
    }
    if (const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(leaf)) {
      for (const auto& hook : accumulator->post_hooks()) (*hook)({}, {gradient});
    }
  }

  [[nodiscard]] const at::Tensor& owner_of(const Effect& effect) const {
    return follower_.step().tensors[effect.handle];
  }

  /// Whether the step reads a parameter's memory through that tensor alone, and it still lies where it lay.
  [[nodiscard]] bool is_alone(const Input& own) const {
    if (own.tensor.const_data_ptr() != own.extent.data || own.written) return false;
    return own.tensor.storage().use_count() == 2 ||  // its own, and that of read_by_backward_
           std::ranges::none_of(follower_.step().inputs.all(), [&](const Input& other) {
             return &other != &own && other.extent.overlaps(own.extent);
           });
  }

  bool note_output(at::Tensor* tensor) {
    const Placeholder* placeholder = follower_.placeholder_behind(*tensor);
    if (placeholder == nullptr) return false;
    targets_.push_back(tensor);
    ending_.outputs.push_back(placeholder->handle());
    return true;
  }

  /// Finds or makes the recording for the step.
  Way choose() {
    const PendingStep& step = follower_.step();
    Recording* similar = nullptr;
    for (const auto& recording : cache().all()) {
      if (recording->path.back() != step.path.back() || recording->ending != ending_) continue;
      if (recording->trace.serves(step.numbers)) {
        recording_ = recording.get();
        return is_check_due(*recording) ? record(recording_, Way::checked) : Way::replayed;
      }
      if (similar == nullptr) similar = recording.get();
    }
    if (similar != nullptr || may_learn_) return record(similar, Way::recorded);
    follower_.give_up(no_room);
    return Way::eager;
  }

  [[nodiscard]] bool is_check_due(const Recording& recording) const {
    return recording.checks < options_.initial_checks ||
           (options_.replays_between_checks &&
            recording.replays - recording.replays_at_check >= *options_.replays_between_checks);
  }

  /// Traces the step. The result takes the place of `earlier` if it can serve that one's steps too, or is its check.
  Way record(Recording* earlier, Way way) {
    std::optional<Graph> graph = follower_.trace(ending_);
    if (!graph) return Way::eager;
    Trace trace{*std::move(graph), follower_.step().numbers};
    const bool agrees = earlier != nullptr && Generalization{earlier->trace, trace}.apply();
    if (way == Way::checked && agrees) {
      ++earlier->checks;
      earlier->replays_at_check = earlier->replays;
      return way;
    }
    const Recording* outdated = agrees || way == Way::checked ? earlier : nullptr;
    recording_ = nullptr;
    attempt([&] {
      if (outdated == nullptr && !may_learn_) refuse(no_room);
      Program program{trace.graph, options_.exact};
      recording_ = &site_->cache.add(std::make_unique<Recording>(Recording{layouts_, follower_.step().path, ending_,
                                                                           std::move(trace), std::move(program)}),
                                     outdated);
    });
    return recording_ != nullptr ? Way::recorded : Way::eager;
  }

  bool compute() {
    Program& program = recording_->program;
    const PendingStep& step = follower_.step();
    const auto run = [&] {
      if (options_.exact && step.carried_calls > 0) require_one_gradient_each();
      program.forward(step, workspace_);
    };
    if (!attempt(run)) return false;
    if (ending_.has_loss) {
      for (const Input& input : step.inputs.all()) read_by_backward_.push_back(input.tensor.storage());
    }
    carries_ = program.settled().size() < ending_.held.size();
    follower_.close(carries_);
    for (std::size_t i = targets_.size(); const std::size_t handle : program.settled()) {
      follower_.settle(handle, program.output(i++).storage());
    }
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      const bool is_loss = i == 0 && ending_.has_loss;
      if (is_loss || follower_.placeholder_behind(*targets_[i]) != nullptr) *targets_[i] = program.output(i);
    }
    program.commit(step);
    return true;
  }

  /// A parameter that two pieces use would get two sums, and so other bits than from autograd.
  void require_one_gradient_each() const {
    const std::span<const Effect> gradients = recording_->program.gradients();
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const auto is_same = [&](const Effect& other) { return owner_of(other).is_same(owner_of(gradients[i])); };
      if (std::ranges::any_of(gradients.first(i), is_same)) {
        refuse("a loss depends on a parameter both before and after another call of its optimizers");
      }
    }
  }

  /// After a failure the step is made up eagerly, so an error of its own, such as a bad label, comes from LibTorch.
  bool attempt(const auto& action) {
    std::string reason;
    try {
      action();
      return true;
    } catch (const MisconfigurationError&) {
      throw;
    } catch (const c10::Error& error) {
      reason = error.msg();
    } catch (const std::exception& error) {
      reason = error.what();
    }
    follower_.give_up(std::move(reason));
    return false;
  }

  bool fail(std::string reason) {
    site_->failure = std::move(reason);
    site_->failures = std::min(site_->failures + 1, patience + 4);
    if (is_discouraged()) site_->pause = std::int64_t{4} << (2 * (site_->failures - patience));
    return false;
  }

  EngineOptions options_;
  Follower follower_;
  std::map<std::size_t, Site> sites_;
  Workspace workspace_;
  const torch::autograd::Engine* registered_ = nullptr;

  // Of the present step.
  Words layouts_;
  std::size_t site_number_ = 0;
  Site* site_ = nullptr;
  bool is_followed_ = false;
  bool carries_ = false;  // placeholders of an earlier piece
  bool may_learn_ = false;
  std::vector<at::Tensor*> targets_;
  Ending ending_;
  Recording* recording_ = nullptr;
  std::vector<c10::Storage> read_by_backward_;  // a hook may give an input other memory before then
  std::size_t next_gradient_ = 0;
};

}  // namespace fulmen::detail::graph
