#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ExpandUtils.h>

#include <fulmen/graph/trace/at_once.hpp>
#include <fulmen/graph/trace/catch_up.hpp>
#include <fulmen/graph/trace/custom_functions.hpp>
#include <fulmen/graph/trace/masks.hpp>
#include <fulmen/graph/trace/reader.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail::graph {

struct RecorderOptions {
  /// Without it no value can be had, and whatever would need one throws `Unrecordable` through the step's code.
  Reader::Compute compute{};
  /// May carry out a call that runs at once and returns nothing, in place of LibTorch.
  bool (*shortcut)(const c10::OperatorHandle&, std::span<const c10::IValue>) = nullptr;
  bool follows_functions = false;  ///< Custom autograd functions.
  /// Sees each call first. It says whether it has made other calls in that one's place.
  std::function<bool(const CaughtCall&)> rewrite{};
};

/// Hears the calls of a step's code, and decides for each whether it is put off, runs at once, or needs a read.
class Recorder {
 public:
  enum class State : std::uint8_t {
    off,        ///< Calls run as if nobody were there. `begin` leads to `following`.
    following,  ///< A call that cannot be followed leads to `off`: the calls so far are then carried out eagerly.
    strict,     ///< The same, but such a call throws. This is for a custom function's backward, and for an export.
  };

  explicit Recorder(RecorderOptions options)
      : options_{std::move(options)},
        matcher_{step_, *listener_},
        reader_{step_, matcher_, *listener_, options_.compute} {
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

  /// Begins a section of a step. `paths` are tried in order.
  void begin(std::span<const Path* const> paths, bool may_learn) {
    matcher_.begin(paths, may_learn);
    state_ = options_.compute ? State::following : State::strict;
    reason_.reset();
  }

  /// The calls are heard for as long as the result lives, unless `hear` says otherwise.
  CatchingCalls listen() { return {listener_, chain_}; }
  void hear(bool hears) const {
    if (CallListener::of_this_thread() == listener_.get()) c10::impl::tls_set_dispatch_key_included(call_key, hears);
  }

  /// Whether placeholders stand for what it has put off.
  [[nodiscard]] bool is_pending() const { return state_ != State::off; }
  [[nodiscard]] PendingStep& step() { return step_; }
  [[nodiscard]] const PendingStep& step() const { return step_; }
  [[nodiscard]] Learner& learner() { return matcher_.learner; }
  /// Why it has given up, if it has.
  [[nodiscard]] const std::optional<std::string>& reason() const { return reason_; }
  [[nodiscard]] Placeholder* placeholder_behind(const at::Tensor& tensor) const {
    return Placeholder::behind(tensor, *listener_);
  }

  /// Ends a section, and fills in what the code holds on to. False if it has given up.
  bool end(Ending& ending) {
    ending.carried_calls = step_.carried_calls;
    ending.held.clear();
    ending.leaves.clear();
    return attempt([&] {
      const std::size_t end_of_forward = end_functions(ending.has_loss ? ending.outputs.front() : none);
      matcher_.release_own_accumulators();
      for (const Placeholder* placeholder : step_.placeholders) {
        if (placeholder != nullptr) note_if_held(*placeholder, ending);
      }
      if (!ending.held.empty() && ending.held.back() >= end_of_forward) stop_following_functions("it keeps a gradient");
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
    if (!carries) state_ = State::off;
  }

  void settle(std::size_t handle, const c10::Storage& contents) {
    Placeholder* const placeholder = std::exchange(step_.placeholders[handle], nullptr);
    const Exposure* const exposure = step_.exposure_of(*placeholder);
    placeholder->settle(step_.tensors[handle], exposure != nullptr ? exposure->storage : contents);
  }

  /// `then` runs last, as the call that could not be put off.
  [[gnu::noinline]] void give_up(std::string reason, c10::function_ref<void()> then = [] {}) {
    const std::scoped_lock lock{giving_up_};  // the step's code may have handed placeholders to other threads
    if (state_ == State::strict) throw Unrecordable{reason};
    if (std::exchange(state_, State::off) == State::off) return then();  // NOLINT(*-void-value)
    reason_ = std::move(reason);
    step_.inputs.allow_pointers();
    matcher_.learner.end_section();
    matcher_.release_accumulators(/*keeps_recent=*/false);
    CatchUp{step_}.run(matcher_.learner.traits, then);
    hear(false);
  }

  /// Runs `action`, unless it has given up. Whatever goes wrong means giving up. An error that is the step's own then
  /// comes again, from the eager calls.
  bool attempt(const auto& action, const auto&... instead) {
    if (state_ == State::off) return false;
    std::string reason;
    try {
      action();
      return true;
    } catch (const std::exception& error) {
      if (state_ == State::strict) throw;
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
    if (state_ == State::strict) state_ = State::following;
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
    state_ = State::off;
  }

  /// Call it before a step that is not followed.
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

  // A replay's fixed cost is mostly here. In a large program GCC would leave its many small calls as calls.
  [[gnu::flatten]] void call(const CaughtCall& caught) {
    const Traits* const traits = state_ != State::off ? &matcher_.traits_of(caught.op) : nullptr;
    if (traits == nullptr || traits->sets_flag) return caught.run();  // NOLINT(*-void-value)
    if (traits->draws && first_of_backward_ > 0) refuse("it draws random numbers");
    bool has_placeholders = false;
    bool ends_function = false;
    for_each_tensor_in(caught.arguments, [&](const at::Tensor& tensor) {
      const Placeholder* const placeholder = placeholder_behind(tensor);
      has_placeholders |= placeholder != nullptr;
      ends_function |= placeholder != nullptr && placeholder->has_custom_history();
    });
    if (!has_placeholders && runs_at_once(caught.op, *traits, caught.arguments, step_.inputs) &&
        (options_.compute || !waits_in_export(*traits, caught.arguments, step_.inputs)))
      return run_at_once(caught, *traits);                                            // NOLINT(*-void-value)
    if (!traits->is_ordinary || ends_function) return call_special(caught, *traits);  // NOLINT(*-void-value)
    if (attempt([&] { put_off(caught, caught.op, *traits, caught.arguments); }, [&] { caught.run(); })) compute_draw();
  }

  void put_off(const CaughtCall& caught, const c10::OperatorHandle& op, const Traits& traits,
               std::span<const c10::IValue> arguments) {
    Call& followed = matcher_.follow(Call::Kind::operation, &op, &traits, arguments);
    if (followed.generator) step_.samples.push_back({GeneratorState{*followed.generator}});
    caught.drop_arguments();
    matcher_.hand_out(followed, caught.stack);
  }

  /// A draw that depends on values cannot wait, since the step's code may use its generator next.
  void compute_draw() {
    if (step_.samples.empty() || step_.samples.back().has_run) return;
    if (options_.compute) attempt([&] { reader().read({}); });
  }

  Reader& reader() {
    if (state_ == State::strict) refuse("it needs a value that it has computed");
    return reader_;
  }

  [[gnu::noinline]] void run_at_once(const CaughtCall& caught, const Traits& traits) {
    if (traits.written.any() && !attempt([&] { prepare_writes(caught, traits); }, [&] { caught.run(); })) return;
    if (options_.shortcut != nullptr && caught.op.schema().returns().empty() &&
        options_.shortcut(caught.op, caught.arguments)) {
      caught.drop_arguments();
      return;
    }
    bool is_fresh = true;
    for_each_tensor_in(caught.arguments, [&](const at::Tensor& tensor) { is_fresh &= step_.inputs.is_fresh(tensor); });
    caught.run();
    if (!is_fresh) return;
    for_each_tensor_in(std::span{caught.stack}.last(caught.op.schema().returns().size()),
                       [&](const at::Tensor& result) {
                         if (result.has_storage()) step_.inputs.note_fresh(result);
                       });
  }

  /// For real tensors.
  void prepare_writes(const CaughtCall& caught, const Traits& traits) {
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    for_each_tensor_at(traits.written_by(caught.arguments), caught.arguments, [&](const at::Tensor& tensor) {
      if (!options_.compute && !step_.inputs.is_fresh(tensor)) refuse_buffer_change(caught.op);
      if (traits.reshapes && step_.inputs.is_used(tensor))
        refuse("{} changes the shape of a tensor that the step has used", name_of(caught.op));
      if (!traits.views_in_place) step_.inputs.prepare_write(tensor);
    });
  }

  [[noreturn]] static void refuse_buffer_change(const c10::OperatorHandle& op) {
    refuse("{} changes a buffer. Call eval() on the module, or take the state as an input and return the next",
           name_of(op));
  }

  /// What is left to do for a call that has been dealt with as far as anything can be refused.
  enum class Rest : std::uint8_t { nothing, run_with_values, write_statistics };

  [[gnu::noinline]] void call_special(const CaughtCall& caught, const Traits& traits) {
    Rest rest = Rest::nothing;
    c10::Stack stack;
    if (!attempt([&] { rest = follow_special(caught, traits, stack); }, [&] { caught.run(); })) return;
    if (rest == Rest::run_with_values) {
      call_unheard(caught.op, stack);
      caught.drop_arguments();
      std::ranges::move(stack, std::back_inserter(caught.stack));
    }
    if (rest == Rest::write_statistics) write_statistics(stack);
    compute_draw();
  }

  Rest follow_special(const CaughtCall& caught, const Traits& traits, c10::Stack& stack) {
    const auto arguments = caught.arguments;
    follow_functions_of(arguments);
    if (traits.has(consults_switches)) matcher_.require_same_switches();
    bool needs_gradient = false;
    for_each_tensor_in(arguments, [&](const at::Tensor& tensor) {
      needs_gradient |= c10::GradMode::is_enabled() && tensor.requires_grad();
    });
    const bool may_read =
        state_ == State::following && traits.is_trusted && !traits.has(swaps_memory) && !traits.uses_pointers;

    if (may_read && follow_masked(caught, traits)) return Rest::nothing;
    if (may_read && traits.written.none() && (traits.answers || traits.is_data_dependent(arguments))) {
      answer(caught, needs_gradient);
      return Rest::nothing;
    }
    // An export foresees the answer that LibTorch's attention gets.
    if (options_.compute || traits.name != "equal") require_recordable(caught.op, traits, arguments);
    if (traits.written.none() && caught.op.schema().returns().empty()) refuse("the step calls {}", name_of(caught.op));

    bool writes_real = false;
    bool writes_placeholder = false;
    for_each_tensor_at(traits.written_by(arguments), arguments, [&](const at::Tensor& tensor) {
      const Placeholder* const placeholder = placeholder_behind(tensor);
      (placeholder != nullptr ? writes_placeholder : writes_real) = true;
      if (placeholder != nullptr) require_writable(*placeholder);
    });
    if (!writes_real) {
      put_off(caught, caught.op, traits, arguments);
      return Rest::nothing;
    }
    if (!options_.compute) refuse_buffer_change(caught.op);
    if (traits.statistics.any()) return follow_norm(caught, traits, stack);
    if (writes_placeholder || needs_gradient)
      refuse("{} writes what needs a gradient to a tensor that the step has not computed", name_of(caught.op));
    stack = reader().with_values(arguments);
    prepare_writes(caught, traits);
    return Rest::run_with_values;
  }

  /// For a call that changes nothing, and whose results need no history.
  void answer(const CaughtCall& caught, bool needs_gradient) {
    c10::Stack stack = reader_.with_values(caught.arguments);
    call_unheard(caught.op, stack);
    for_each_tensor_in(stack, [&](const at::Tensor& result) {
      if (needs_gradient && is_inexact(result))
        refuse("the shape of what {} returns depends on the data", name_of(caught.op));
    });
    caught.drop_arguments();
    std::ranges::move(stack, std::back_inserter(caught.stack));
  }

  bool follow_masked(const CaughtCall& caught, const Traits& traits) {
    const bool selects = traits.name == "masked_select" && traits.written.none();
    if (!selects && !(traits.is_index && Traits::has_mask(caught.arguments[1]))) return false;
    const at::Tensor& indexed = caught.arguments[0].toTensor();
    if (selects &&
        (indexed.dim() == 0 || !at::is_expandable_to(caught.arguments[1].toTensor().sizes(), indexed.sizes())))
      return false;
    // Putting one number needs no count of the places, and a real tensor is written to at once.
    if (traits.name.starts_with("index_put") &&
        (caught.arguments[2].toTensor().dim() == 0 || placeholder_behind(indexed) == nullptr))
      return false;
    if (traits.written.any()) require_writable(*placeholder_behind(indexed));
    c10::Stack arguments(caught.arguments.begin(), caught.arguments.end());
    const auto value_of = [&](const at::Tensor& mask) {
      return reader_.with_values(std::array{c10::IValue{mask}})[0].toTensor();
    };
    arguments[1] = selects ? places_selected(indexed, value_of(arguments[1].toTensor()))
                           : without_masks(indexed, caught.arguments[1].toListRef(), value_of);
    static const c10::OperatorHandle index = c10::Dispatcher::singleton().findSchemaOrThrow("aten::index", "Tensor");
    put_off(caught, selects ? index : caught.op, selects ? matcher_.learner.traits[index] : traits, arguments);
    return true;
  }

  /// A norm updates copies of its statistics. `pairs` gets each original and its copy.
  Rest follow_norm(const CaughtCall& caught, const Traits& traits, c10::Stack& pairs) {
    static const c10::OperatorHandle clone = c10::Dispatcher::singleton().findSchemaOrThrow("aten::clone", "");
    c10::Stack arguments(caught.arguments.begin(), caught.arguments.end());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (!traits.statistics[i] || !arguments[i].isTensor() || !arguments[i].toTensor().defined() ||
          placeholder_behind(arguments[i].toTensor()) != nullptr)
        continue;
      pairs.push_back(arguments[i]);
      matcher_.hand_out(matcher_.follow(Call::Kind::operation, &clone, &matcher_.traits_of(clone),
                                        std::array{arguments[i], c10::IValue{}}),
                        pairs);
      arguments[i] = pairs.back();
    }
    put_off(caught, caught.op, traits, arguments);
    return Rest::write_statistics;
  }

  /// LibTorch's own kernel does not count this as a write.
  void write_statistics(c10::Stack& pairs) {
    attempt([&] {
      c10::Stack values = reader().with_values(pairs);
      const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
      for (std::size_t i = 0; i < pairs.size(); i += 2) step_.inputs.prepare_write(pairs[i].toTensor());
      pairs = std::move(values);
    });
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    for (std::size_t i = 0; i < pairs.size(); i += 2) overwrite_uncounted(pairs[i].toTensor(), pairs[i + 1].toTensor());
  }

  static void overwrite_uncounted(const at::Tensor& target, const at::Tensor& source) {
    if (target.is_cpu() && target.is_contiguous() && source.is_contiguous() && target.numel() > 0) {
      std::memcpy(target.mutable_data_ptr(), source.const_data_ptr(), target.nbytes());
    } else {
      target.variable_data().copy_(source);
    }
  }

  /// A write changes all that shares its memory.
  void require_writable(const Placeholder& written) const {
    if (step_.exposure_of(written) != nullptr) refuse("the step writes to a tensor to which it has taken a pointer");
    if (written.memory() < first_of_backward_) refuse("it changes a tensor of forward");
    for (const Placeholder* each : std::span{step_.placeholders}.subspan(written.memory())) {
      if (each != nullptr && each->memory() == written.memory())
        Matcher::require_unmarked(*each, /*may_have_edges=*/false);
    }
  }

  void follow_functions_of(std::span<const c10::IValue> arguments) {
    for_each_tensor_in(arguments, [&](const at::Tensor& tensor) { follow_function_of(placeholder_behind(tensor)); });
  }

  void follow_function_of(Placeholder* placeholder) {
    if (placeholder == nullptr || !placeholder->has_custom_history()) return;
    if (first_of_backward_ > 0)
      return placeholder->drop_custom_history();  // NOLINT(*-void-value): that of a saved output
    if (!options_.follows_functions) refuse("{}", why_not_functions_);
    follow_function(*placeholder, step_, matcher_);
  }

  /// Returns the first handle that a function's backward has made, or `none`. `loss` is a handle, or `none`.
  std::size_t end_functions(std::size_t loss) {
    for (Placeholder* placeholder : step_.placeholders) {
      if (placeholder != nullptr && placeholder->has_custom_history())
        return end_functions_after(placeholder->handle(), loss);
    }
    return step_.functions.empty() ? none : end_functions_after(step_.placeholders.size(), loss);
  }

  [[gnu::noinline]] std::size_t end_functions_after(std::size_t first, std::size_t loss) {
    CatchingCalls::Chain chain;
    const CatchingCalls listening{listener_, chain};
    for (std::size_t handle = first; handle < step_.placeholders.size(); ++handle)
      follow_function_of(step_.placeholders[handle]);
    if (loss == none) return none;
    require_all_outputs_used(loss, step_);
    try {
      const ScopedValue strict{state_, State::strict};
      const ScopedValue in_backward{first_of_backward_, step_.tensors.size()};
      follow_backwards(step_, matcher_);
      return first_of_backward_;
    } catch (const Unrecordable& error) {
      if (std::string_view{error.what()} == no_room) throw;
      stop_following_functions(error.what());
    }
  }

  /// Its backward would otherwise run twice, in each step that tries.
  [[noreturn]] void stop_following_functions(std::string_view reason) {
    options_.follows_functions = false;
    why_not_functions_ = fmt::format("the backward of a custom autograd function cannot be followed, since {}", reason);
    refuse("{}", why_not_functions_);
  }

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

  [[nodiscard]] bool is_heard() const {
    return is_catching_calls() && CallListener::of_this_thread() == listener_.get();
  }

  static constexpr const char* elsewhere = "a tensor of the step's is used on another thread, or in a hook";

  void touch(std::size_t handle) {
    if (!is_heard()) return give_up(elsewhere);  // NOLINT(*-void-value)
    attempt([&] {
      follow_function_of(step_.placeholders[handle]);
      reader().expose(*step_.placeholders[handle]);
    });
  }

  at::Tensor alias(std::size_t handle, bool shares_version) {
    if (!is_heard()) give_up(elsewhere);
    c10::Stack stack{step_.tensors[handle], shares_version};
    const auto follow = [&] {
      follow_functions_of(stack);
      matcher_.follow_other(Call::Kind::alias, stack);
    };
    return attempt(follow) ? stack[0].toTensor() : at::Tensor{};
  }

  std::optional<std::vector<at::Tensor>> differentiate(GradientRequest& request) {
    if (state_ == State::off) return std::nullopt;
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
  State state_ = State::off;
  PendingStep step_;
  Matcher matcher_;
  Reader reader_;
  std::optional<std::string> reason_;
  std::string why_not_functions_ = "the step uses a custom autograd function";
  // While a custom function's backward runs, the first handle that is not of forward.
  std::size_t first_of_backward_ = 0;
  std::recursive_mutex giving_up_;
};

}  // namespace fulmen::detail::graph
