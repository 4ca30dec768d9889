#pragma once

// The recorder is a state machine, and moves between the `RecorderState`s as follows:
//
//   off       -> following   `begin`
//   off       -> strict      `begin`, for an export
//   following -> strict      and back, around the backward of a custom autograd function
//   following -> off         `give_up`: a call cannot be followed, so the calls so far run eagerly
//   following -> off         `close`, unless placeholders are carried into the next section
//   any       -> off         `release` or `abandon`
//
// Its owner calls `begin`, runs a section's code within `listen`, calls `end`, computes the section, and calls `close`.

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/graph/trace/at_once.hpp>
#include <fulmen/graph/trace/catch_up.hpp>
#include <fulmen/graph/trace/custom_functions.hpp>
#include <fulmen/graph/trace/special_call.hpp>

namespace fulmen::detail::graph {

struct RecorderOptions {
  /// Computes a segment. An export has none, so whatever needs a value throws `Unrecordable` through the step's code.
  Reader::Compute compute{};
  /// May carry out a call that runs at once and returns nothing, in place of LibTorch.
  bool (*shortcut)(const c10::OperatorHandle&, std::span<const c10::IValue>) = nullptr;
  bool follows_functions = false;  ///< Whether custom autograd functions are recorded.
  /// Sees each call first, and returns true if it has made other calls in its place.
  std::function<bool(const CaughtCall&)> rewrite{};
};

/// Catches the calls of a step's code, and decides for each whether it is put off, runs at once, or needs a read.
class Recorder {
 public:
  explicit Recorder(RecorderOptions options)
      : options_{std::move(options)},
        matcher_{step_, *listener_},
        reader_{step_, matcher_, options_.compute},
        functions_{step_, matcher_, listener_, options_.follows_functions} {
    step_.is_export = !options_.compute;
    listener_->owner = this;
    listener_->call = [](void* self, const CaughtCall& caught) { of(self).call(caught); };
    if (options_.rewrite)
      listener_->call = [](void* self, const CaughtCall& caught) { of(self).rewrite_or_call(caught); };
    listener_->differentiate = [](void* self, GradientRequest& request) { return of(self).differentiate(request); };
    listener_->alias = [](void* self, std::size_t handle, bool shares_version) {
      return of(self).alias(handle, shares_version);
    };
    listener_->before_pointer = [](void* self, const c10::StorageImpl& storage) {
      of(self).step_.inputs.before_pointer(storage);
    };
    listener_->touch = [](void* self, std::size_t handle) { of(self).touch(handle); };
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { release(); }

  /// Begins a section of a step. The known `paths` are tried in order. Without `may_learn`, leaving them is a failure.
  void begin(std::span<const Path* const> paths, bool may_learn) {
    matcher_.begin(paths, may_learn);
    step_.state = step_.is_export ? RecorderState::strict : RecorderState::following;
    reason_.reset();
  }

  /// This thread's calls come to the recorder for as long as the result lives.
  CatchingCalls listen() { return {listener_, chain_}; }
  /// Suspends that, or takes it up again.
  void hear(bool hears) const {
    if (CallListener::of_this_thread() == listener_.get()) c10::impl::tls_set_dispatch_key_included(call_key, hears);
  }

  /// Whether there may be placeholders, for calls that are still to be computed.
  [[nodiscard]] bool is_pending() const { return step_.state != RecorderState::off; }
  [[nodiscard]] PendingStep& step() { return step_; }
  [[nodiscard]] const PendingStep& step() const { return step_; }
  [[nodiscard]] Learner& learner() { return matcher_.learner; }
  /// Why the recorder has given up, if it has.
  [[nodiscard]] const std::optional<std::string>& reason() const { return reason_; }
  [[nodiscard]] Placeholder* placeholder_behind(const at::Tensor& tensor) const {
    return matcher_.placeholder_behind(tensor);
  }

  /// Call it when a section's code has run. It lists the placeholders that the code still holds. False if the recorder
  /// has given up.
  bool end(Ending& ending) {
    ending.carried_calls = step_.carried_calls;
    ending.held.clear();
    ending.leaves.clear();
    return attempt([&] {
      const std::size_t end_of_forward = functions_.end(ending.has_loss ? ending.outputs.front() : none);
      matcher_.release_own_accumulators();
      for (const Placeholder* placeholder : step_.placeholders) {
        if (placeholder != nullptr) note_if_held(*placeholder, ending);
      }
      if (!ending.held.empty() && ending.held.back() >= end_of_forward)
        functions_.stop_following("it keeps a gradient");
      for (const Exposure& exposure : step_.exposures) exposure.require_unchanged();
      step_.inputs.compare_watched(/*only_recent=*/false);
      step_.inputs.stop_watching();
      step_.inputs.allow_pointers();
    });
  }

  /// Call it when the section has been computed. If it `carries` placeholders into the next, its calls stay on the
  /// path.
  void close(bool carries) {
    matcher_.learner.end_section();
    if (carries) step_.inputs.close();
    step_.carried_calls = carries ? step_.path.size() : 0;
    if (!carries) step_.state = RecorderState::off;
  }

  /// Turns a placeholder that the code holds into a real tensor with these contents.
  void settle(std::size_t handle, const c10::Storage& contents) {
    Placeholder* const placeholder = std::exchange(step_.placeholders[handle], nullptr);
    const Exposure* const exposure = step_.exposure_of(*placeholder);
    placeholder->settle(step_.tensors[handle], exposure != nullptr ? exposure->storage : contents);
  }

  /// Runs the calls so far eagerly, and lets later ones pass. `then` runs last, as the call that could not be put off.
  [[gnu::noinline]] void give_up(std::string reason, c10::function_ref<void()> then = [] {}) {
    const std::scoped_lock lock{giving_up_};  // the step's code may have handed placeholders to other threads
    if (step_.state == RecorderState::strict) throw Unrecordable{reason};
    if (std::exchange(step_.state, RecorderState::off) == RecorderState::off) return then();  // NOLINT(*-void-value)
    reason_ = std::move(reason);
    step_.inputs.allow_pointers();
    matcher_.learner.end_section();
    matcher_.release_accumulators(/*keeps_recent=*/false);
    CatchUp{step_}.run(matcher_.learner.traits, then);
    hear(false);
  }

  /// Runs `action`, unless the recorder is off, and says whether it succeeded. Any exception makes the recorder give
  /// up, and run `instead`. If the error is the step's own, the eager calls then throw it again.
  bool attempt(const auto& action, const auto&... instead) {
    if (step_.state == RecorderState::off) return false;
    std::string reason;
    try {
      action();
      return true;
    } catch (const std::exception& error) {
      if (step_.state == RecorderState::strict) throw;
      reason = reason_for(error);
    }
    give_up(std::move(reason), instead...);
    return false;
  }

  /// Ends a step that is not to be computed. If the code holds on to a placeholder, that becomes real after all.
  void abandon() noexcept try {
    const auto is_held = [&](const Placeholder* each) {
      return each != nullptr && step_.tensors[each->handle()].use_count() > 1;
    };
    if (step_.state == RecorderState::strict) step_.state = RecorderState::following;
    if (std::ranges::any_of(step_.placeholders, is_held)) give_up("it is abandoned");
    release();
  } catch (...) {  // the step's own error, which its caller has met already
    release();
  }

  /// Lets go of the step's tensors.
  [[gnu::flatten]] void release() noexcept {
    matcher_.learner.end_section();
    matcher_.release_accumulators(/*keeps_recent=*/true);
    step_.clear();
    step_.state = RecorderState::off;
  }

  /// Call it before a step that is not followed, which must not meet the accumulators that were kept for replays.
  void stand_aside() noexcept { matcher_.release_accumulators(/*keeps_recent=*/false); }

 private:
  static Recorder& of(void* self) { return *static_cast<Recorder*>(self); }

  [[gnu::noinline]] static std::string reason_for(const std::exception& error) {
    const auto* const own = dynamic_cast<const c10::Error*>(&error);
    return own != nullptr ? own->msg() : error.what();
  }

  void rewrite_or_call(const CaughtCall& caught) {
    if (!options_.rewrite(caught)) call(caught);
  }

  /// Decides what becomes of a call. Most of a replay's fixed cost is here, and without `flatten` GCC would not inline
  /// the many small functions in a large program.
  [[gnu::flatten]] void call(const CaughtCall& caught) {
    const Traits* const traits = step_.state != RecorderState::off ? &matcher_.traits_of(caught.op) : nullptr;
    if (traits == nullptr || traits->sets_flag) return caught.run();  // NOLINT(*-void-value)
    if (traits->draws && step_.first_of_backward > 0) refuse("it draws random numbers");
    bool has_placeholders = false;
    bool ends_function = false;
    for_each_tensor_in(caught.arguments, [&](const at::Tensor& tensor) {
      const Placeholder* const placeholder = placeholder_behind(tensor);
      has_placeholders |= placeholder != nullptr;
      ends_function |= placeholder != nullptr && placeholder->has_custom_history();
    });
    if (!has_placeholders && runs_at_once(caught.op, *traits, caught.arguments, step_.inputs) &&
        (!step_.is_export || !waits_in_export(*traits, caught.arguments, step_.inputs)))
      return run_at_once(caught, *traits);                                            // NOLINT(*-void-value)
    if (!traits->is_ordinary || ends_function) return call_special(caught, *traits);  // NOLINT(*-void-value)
    const auto put_off = [&] { matcher_.put_off(caught, caught.op, *traits, caught.arguments); };
    if (attempt(put_off, [&] { caught.run(); })) compute_draw();
  }

  /// A draw that depends on values cannot wait, since the step's code may use its generator next.
  void compute_draw() {
    if (step_.samples.empty() || step_.samples.back().has_run) return;
    if (!step_.is_export) attempt([&] { reader_.read({}); });
  }

  [[gnu::noinline]] void run_at_once(const CaughtCall& caught, const Traits& traits) {
    if (traits.written.any() && !attempt([&] { prepare_writes(caught, traits, step_); }, [&] { caught.run(); })) return;
    if (options_.shortcut != nullptr && caught.op.schema().returns().empty() &&
        options_.shortcut(caught.op, caught.arguments)) {
      caught.drop_arguments();
      return;
    }
    run_and_note_fresh(caught, step_.inputs);
  }

  [[gnu::noinline]] void call_special(const CaughtCall& caught, const Traits& traits) {
    SpecialCall special{caught, traits, step_, matcher_, reader_};
    SpecialCall::Rest rest = SpecialCall::Rest::nothing;
    const auto follow = [&] {
      functions_.follow_those_behind(caught.arguments);
      rest = special.follow();
    };
    if (!attempt(follow, [&] { caught.run(); })) return;
    if (rest == SpecialCall::Rest::run_with_values) special.run_with_values();
    if (rest == SpecialCall::Rest::write_statistics) {
      attempt([&] { special.read_statistics(); });  // if that fails, catching up has made the copies real
      special.write_statistics();
    }
    compute_draw();
  }

  /// Adds a placeholder to the ending if the step's code holds it, other than as an output.
  void note_if_held(const Placeholder& placeholder, Ending& ending) const {
    Matcher::require_unmarked(placeholder, /*may_have_edges=*/false);
    const at::Tensor& tensor = step_.tensors[placeholder.handle()];
    const std::size_t holders = tensor.use_count() - 1;  // besides the step
    if (holders == 0 || std::cmp_less_equal(holders, std::ranges::count(ending.outputs, placeholder.handle()))) return;
    if (ending.is_last ? tensor.requires_grad() : has_flag(tensor) && tensor.grad_fn())
      refuse("the step keeps a tensor that requires a gradient");
    if (has_flag(tensor)) ending.leaves.push_back(placeholder.handle());
    ending.held.push_back(placeholder.handle());
  }

  /// Whether this thread's calls come to this recorder just now.
  [[nodiscard]] bool is_heard() const {
    return is_catching_calls() && CallListener::of_this_thread() == listener_.get();
  }

  static constexpr const char* elsewhere = "a tensor of the step's is used on another thread, or in a hook";

  /// Someone wants a placeholder's memory, as for `data_ptr`.
  void touch(std::size_t handle) {
    if (!is_heard()) return give_up(elsewhere);  // NOLINT(*-void-value)
    attempt([&] {
      functions_.follow_behind(step_.placeholders[handle]);
      reader_.expose(*step_.placeholders[handle]);
    });
  }

  /// Follows a shallow copy of a placeholder. The result is undefined if the recorder has given up.
  at::Tensor alias(std::size_t handle, bool shares_version) {
    if (!is_heard()) give_up(elsewhere);
    c10::Stack stack{step_.tensors[handle], shares_version};
    const auto follow = [&] {
      functions_.follow_those_behind(stack);
      matcher_.follow_other(Call::Kind::alias, stack);
    };
    return attempt(follow) ? stack[0].toTensor() : at::Tensor{};
  }

  /// Follows `torch::autograd::grad`. If it cannot, it points the request at the real tensors, for LibTorch to answer.
  std::optional<std::vector<at::Tensor>> differentiate(GradientRequest& request) {
    if (step_.state == RecorderState::off) return std::nullopt;
    const std::vector<at::Tensor> roots = tensors_behind(request.roots, step_);
    const std::vector<at::Tensor> targets = tensors_behind(request.targets, step_);
    c10::Stack stack{roots, targets, request.seeds, request.keep_graph, request.create_graph};
    const auto put_off = [&] {
      if (request.accumulates) refuse("the step calls backward itself");
      if (step_.carried_calls > 0)
        refuse("the step keeps a history across backward, and then calls torch::autograd::grad");
      if (!step_.functions.empty()) refuse("the step calls torch::autograd::grad after a custom autograd function");
      if (!std::ranges::all_of(roots, &at::Tensor::defined) || !std::ranges::all_of(targets, &at::Tensor::defined))
        refuse("torch::autograd::grad is given a tensor that the step has neither computed nor used");
      matcher_.follow_other(Call::Kind::gradient, stack);
    };
    if (attempt(put_off)) return stack[0].toTensorVector();
    for (const auto& [edges, tensors] : {std::pair{&request.roots, &roots}, std::pair{&request.targets, &targets}}) {
      for (std::size_t i = 0; i < edges->size(); ++i) {
        if ((*tensors)[i].defined()) (*edges)[i] = torch::autograd::impl::gradient_edge((*tensors)[i]);
      }
    }
    return std::nullopt;
  }

  RecorderOptions options_;
  std::shared_ptr<CallListener> listener_ = std::make_shared<CallListener>();
  CatchingCalls::Chain chain_;
  PendingStep step_;
  Matcher matcher_;
  Reader reader_;
  CustomFunctions functions_;
  std::optional<std::string> reason_;
  std::recursive_mutex giving_up_;
};

}  // namespace fulmen::detail::graph
