#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/trace/learner.hpp>

namespace fulmen::detail::graph {

/// Adds calls to a step's path, and answers them with placeholders. A call that continues a known path is only
/// compared, and any other goes to the learner.
class Matcher {
 public:
  Matcher(PendingStep& step, const CallListener& listener) : learner{step}, step_{step}, listener_{listener} {}

  Learner learner;

  /// Begins a section of a step. `paths` are tried in order.
  void begin(std::span<const Path* const> paths, bool may_learn) {
    paths_ = paths;
    likely_ = paths.empty() ? nullptr : paths.front();
    may_learn_ = may_learn;
    switches_ = global_switches();
  }

  void require_same_switches() const {
    if (switches_ != global_switches()) refuse("the step changes one of LibTorch's global switches");
  }

  /// Null for a real tensor, and for another recorder's placeholder.
  [[nodiscard]] Placeholder* placeholder_behind(const at::Tensor& tensor) const {
    return Placeholder::behind(tensor, listener_);
  }

  /// Avoids the table's lookup if the likely path has this operation next.
  const Traits& traits_of(const c10::OperatorHandle& op) {
    const std::size_t position = step_.path.size();
    const Call* expected = likely_ != nullptr && position < likely_->size() ? (*likely_)[position].get() : nullptr;
    return expected != nullptr && expected->op == op ? *expected->traits : learner.traits[op];
  }

  /// Adds a call to the path, and makes its draws. `op` and `traits` are for an operation, and `held` is for a read.
  Call& follow(Call::Kind kind, const c10::OperatorHandle* op, const Traits* traits,
               std::span<const c10::IValue> arguments, std::span<const std::size_t> held = {}) {
    signature_.assign(1, op != nullptr ? std::bit_cast<std::intptr_t>(&op->operator_name()) : static_cast<Index>(kind));
    encode_settings(switches_, signature_);
    sizes_.clear();
    handles_.clear();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].isTensor() && arguments[i].toTensor().defined()) {
        encode_tensor(arguments[i].toTensor());  // as `encode` would, without its recursion
      } else if (traits != nullptr && traits->numbers[i] && may_vary(arguments[i], traits->free_numbers[i])) {
        step_.numbers.push_back({arguments[i].toScalar().toDouble(), step_.path.size(), i});
        signature_.push_back(arguments[i].isInt() ? -9'000 : -9'001);
      } else if (traits == nullptr || !traits->sizes[i] || !encode_sizes(arguments[i], signature_, sizes_)) {
        encode(arguments[i], signature_, [&](const at::Tensor& tensor) { encode_tensor(tensor); });
      }
    }
    for (const std::size_t handle : held) signature_.push_back(static_cast<Index>(handle));

    std::shared_ptr<Call> found = known_call();
    if (!found)
      return *step_.path.emplace_back(
          learn({kind, op != nullptr ? std::optional{*op} : std::nullopt, traits}, arguments, held));
    for (Draw& draw : found->draws) step_.drawn.push_back(draw.run());
    return *step_.path.emplace_back(std::move(found));
  }

  /// Pushes placeholders for a call's results, and applies its changes to earlier ones.
  void hand_out(Call& call, c10::Stack& stack) {
    for (auto& [meta, tensor] : call.made) {
      if (!tensor.defined()) tensor = at::detail::make_tensor<Placeholder>(listener_, step_.tensors.size(), meta);
      step_.placeholders.emplace_back(static_cast<Placeholder*>(tensor.unsafeGetTensorImpl()))
          ->reset(meta, learner.symbols.version());
      step_.tensors.push_back(std::move(tensor));
    }
    for (const auto& [handle, meta] : call.changes) {
      if (Placeholder* changed = step_.placeholders[handle]) changed->change(meta);
    }
    push(call.results, stack, [&](std::size_t handle) -> const at::Tensor& { return step_.tensors[handle]; });
  }

  /// Follows an operation, and answers `caught` with placeholders for its results.
  void put_off(const CaughtCall& caught, const c10::OperatorHandle& op, const Traits& traits,
               std::span<const c10::IValue> arguments) {
    Call& followed = follow(Call::Kind::operation, &op, &traits, arguments);
    if (followed.generator) step_.samples.push_back({GeneratorState{*followed.generator}});
    caught.drop_arguments();
    hand_out(followed, caught.stack);
  }

  /// Follows a call that is not an operation. Its results replace its arguments on the stack.
  void follow_other(Call::Kind kind, c10::Stack& stack) {
    Call& followed = follow(kind, nullptr, nullptr, stack);
    stack.clear();
    hand_out(followed, stack);
  }

  /// Refuses a placeholder to which the step's code has attached something of autograd's that a replay would miss.
  static void require_unmarked(const Placeholder& placeholder, bool may_have_edges) {
    if (placeholder.has_hooks() || placeholder.has_lost_history())
      refuse("the step uses register_hook, retain_grad or checkpoint_activations");
    if (!may_have_edges && placeholder.has_edges())
      refuse("a custom autograd function changes its input, or returns a tensor that the step has not computed");
  }

  /// Call it when a section's code has run.
  void release_own_accumulators() noexcept { own_accumulators_.clear(); }

  /// Call it when a section is over. Keeping the gradient accumulators of the last few saves making them anew.
  void release_accumulators(bool keeps_recent) noexcept {
    if (!keeps_recent) std::ranges::for_each(earlier_accumulators_, &std::vector<AutogradNode>::clear);
    if (keeps_recent && !accumulators_.empty())
      std::swap(accumulators_, earlier_accumulators_[++sections_ % earlier_accumulators_.size()]);
    accumulators_.clear();
    own_accumulators_.clear();
  }

 private:
  /// Adds a tensor's handle to the signature, and its layout too if this is its first use.
  void encode_tensor(const at::Tensor& tensor) {
    const std::size_t known = step_.tensors.size();
    const Placeholder* placeholder = placeholder_behind(tensor);
    if (placeholder != nullptr) require_intact(*placeholder);
    Input* input = placeholder != nullptr ? nullptr : &bind(tensor);
    const std::size_t handle = handles_.emplace_back(input != nullptr ? input->handle : placeholder->handle());
    const bool flagged = has_flag(tensor);
    // Without an accumulator, `torch::autograd::grad` would not say which leaf it is asked about.
    if (flagged && input == nullptr) {
      own_accumulators_.push_back(torch::autograd::impl::grad_accumulator(tensor));
    } else if (flagged && c10::GradMode::is_enabled() && !std::exchange(input->has_accumulator, true) &&
               !is_spent(tensor)) {
      accumulators_.push_back(torch::autograd::impl::grad_accumulator(tensor));
    }
    signature_.push_back((static_cast<Index>(handle) * 2) + Index{flagged});
    if (handle == known) encode_layout(tensor, signature_, sizes_);
  }

  /// Refuses a placeholder that no longer stands for what its call returned.
  void require_intact(const Placeholder& placeholder) const {
    require_unmarked(placeholder, /*may_have_edges=*/true);
    if (placeholder.input() != none) {
      const Input& viewed = step_.inputs.all()[placeholder.input()];
      if (!viewed.closed_as && viewed.has_changed())
        refuse("the step changes a tensor, and then uses an earlier view of it");
    }
    if (step_.exposures.empty()) return;
    if (const Exposure* exposure = step_.exposure_of(placeholder)) exposure->require_unchanged();
  }

  /// The input that a real tensor is. A new one gets the next handle.
  Input& bind(const at::Tensor& tensor) {
    if (!is_plain(tensor)) refuse("the step uses a sparse, quantized or otherwise special tensor");
    if (tensor.requires_grad() && (!has_flag(tensor) || tensor.grad_fn()) && !is_spent(tensor))
      refuse("the step uses a tensor whose history began outside it");
    if (has_hooks(tensor)) refuse("a parameter has a hook from register_hook");
    if (Input* const input = step_.inputs.find(tensor)) return *input;
    step_.tensors.push_back(tensor);
    step_.placeholders.push_back(nullptr);
    return step_.inputs.add(tensor, step_.tensors.size() - 1);
  }

  /// The next call of a known path that has led here, if it has the present signature and sizes.
  std::shared_ptr<Call> known_call() {
    const std::size_t position = step_.path.size();
    const auto continues = [&](const Path* path) __attribute__((always_inline)) {
      return position < path->size() && (position == 0 || (*path)[position - 1] == step_.path.back()) &&
             are_equal((*path)[position]->signature, signature_) &&
             (*path)[position]->sizes.fits(sizes_, learner.symbols);
    };
    if (likely_ == nullptr || !continues(likely_)) {
      const auto found = std::ranges::find_if(paths_, continues);
      if (found == paths_.end()) return nullptr;
      likely_ = *found;
    }
    return (*likely_)[position];
  }

  [[gnu::noinline]] std::shared_ptr<Call> learn(Call call, std::span<const c10::IValue> arguments,
                                                std::span<const std::size_t> held) {
    if (!may_learn_) refuse(no_room);
    // The cache would outlive the scope that the step's code has given it.
    if (call.state.caches_casts) refuse("the step turns autocast on with its cache, which fulmen::Autocast leaves off");
    if (c10::InferenceMode::is_enabled()) refuse("the step turns inference mode on");
    call.signature = signature_;
    call.sizes.values = sizes_;
    call.held.assign(held.begin(), held.end());
    auto handle = handles_.begin();
    call.arguments = describe(arguments, [&](const at::Tensor& tensor) {
      if (has_flag(tensor)) call.flagged.push_back(*handle);
      return *handle++;
    });
    call.first_made = step_.tensors.size();
    auto made = std::make_shared<Call>(std::move(call));
    learner.learn(*made);
    return made;
  }

  PendingStep& step_;
  const CallListener& listener_;
  std::span<const Path* const> paths_;
  const Path* likely_ = nullptr;  // the path that matched last
  bool may_learn_ = false;
  std::int64_t switches_ = 0;

  std::vector<AutogradNode> accumulators_;      // of inputs
  std::vector<AutogradNode> own_accumulators_;  // of placeholders
  std::array<std::vector<AutogradNode>, 3> earlier_accumulators_;
  std::size_t sections_ = 0;

  // Of the present call.
  Signature signature_;
  Signature sizes_;
  std::vector<std::size_t> handles_;
};

}  // namespace fulmen::detail::graph
