#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/record/at_once.hpp>
#include <fulmen/graph/record/rehearsal.hpp>
#include <fulmen/graph/record/seals.hpp>
#include <fulmen/graph/record/step.hpp>

namespace fulmen::detail::graph {

/// Answers the calls of a step's code with placeholders, and computes nothing. While the calls are those of a known
/// path it only compares them; new ones it rehearses. When it can do neither, it gives up: the calls so far are made up
/// eagerly, and the step goes on as if nobody had been there.
class Follower {
 public:
  /// May carry out a call that runs at once and returns nothing, in place of LibTorch.
  using Shortcut = bool (*)(const c10::OperatorHandle&, std::span<const c10::IValue>);

  explicit Follower(Shortcut shortcut = nullptr) : shortcut_{shortcut} { connect_listener(); }
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower() { release(); }

  void take_batch(std::span<const at::Tensor* const> batch) { step_.inputs.begin(batch); }

  /// Begins a piece of a step. `paths` are tried in order.
  void begin(std::span<const Path* const> paths, bool may_learn) {
    paths_ = paths;
    likely_ = paths.empty() ? nullptr : paths.front();
    may_learn_ = may_learn;
    is_pending_ = true;
    reason_.reset();
  }

  /// The calls are heard for as long as the result lives, unless `hear` says otherwise.
  CatchingCalls listen() { return {listener_, chain_}; }
  void hear(bool hears) const {
    if (CallListener::of_this_thread() == listener_.get()) c10::impl::tls_set_dispatch_key_included(call_key, hears);
  }

  /// Whether placeholders stand for what it has put off.
  [[nodiscard]] bool is_pending() const { return is_pending_; }
  [[nodiscard]] const PendingStep& step() const { return step_; }
  /// Why it has given up, if it has.
  [[nodiscard]] const std::optional<std::string>& reason() const { return reason_; }
  [[nodiscard]] const Placeholder* placeholder_behind(const at::Tensor& tensor) const {
    return Placeholder::behind(tensor, *listener_);
  }

  /// Ends a piece, and fills in what the code holds on to. False if it has given up.
  bool end(Ending& ending) {
    own_accumulators_.clear();
    seals_.lift();
    ending.carried_calls = step_.carried_calls;
    ending.held.clear();
    ending.leaves.clear();
    return attempt([&] {
      for (const Placeholder* placeholder : step_.placeholders) {
        if (placeholder == nullptr) continue;
        require_unmarked(*placeholder);
        const at::Tensor& tensor = step_.tensors[placeholder->handle()];
        const std::size_t holders = tensor.use_count() - 1;  // besides the step
        if (holders == 0 || std::cmp_less_equal(holders, std::ranges::count(ending.outputs, placeholder->handle())))
          continue;
        if (ending.is_last ? tensor.requires_grad() : has_flag(tensor) && tensor.grad_fn()) {
          refuse("the step keeps a tensor that requires a gradient");
        }
        if (has_flag(tensor)) ending.leaves.push_back(placeholder->handle());
        ending.held.push_back(placeholder->handle());
      }
      for (const std::size_t index : step_.inputs.written()) {
        if (step_.inputs.all()[index].has_changed()) refuse("{}", touched);
      }
    });
  }

  /// The graph of a piece that has ended, unless that means giving up.
  std::optional<Graph> trace(const Ending& ending) {
    std::optional<Graph> graph;
    attempt([&] {
      if (!are_questions_of_attention(step_.path)) refuse("aten::equal hands a tensor's value to the host");
      graph = std::move(rehearsal()).finish(ending);
    });
    rehearsal_.reset();
    return graph;
  }

  /// Call it when the piece has been computed, and before it changes anything. If it `carries` placeholders into the
  /// next one, its calls stay on the path.
  void close(bool carries) {
    rehearsal_.reset();
    if (carries) step_.inputs.close();
    step_.carried_calls = carries ? step_.path.size() : 0;
    is_pending_ = carries;
  }

  void settle(std::size_t handle, const c10::Storage& contents) {
    std::exchange(step_.placeholders[handle], nullptr)->settle(step_.tensors[handle], contents);
  }

  void give_up(std::string reason) {
    give_up(std::move(reason), [] {});
  }

  /// Ends a step that is not to be computed. If the code holds on to a placeholder, that becomes real after all.
  void abandon() noexcept try {
    const auto is_held = [&](const Placeholder* each) {
      return each != nullptr && step_.tensors[each->handle()].use_count() > 1;
    };
    if (std::ranges::any_of(step_.placeholders, is_held)) give_up("it is abandoned");
    release();
  } catch (...) {  // the step's own error, which its caller has met already
    release();
  }

  /// Lets go of the step's tensors.
  [[gnu::flatten]] void release() noexcept {
    seals_.lift();
    rehearsal_.reset();
    if (!accumulators_.empty())
      std::swap(accumulators_, earlier_accumulators_[++pieces_ % earlier_accumulators_.size()]);
    accumulators_.clear();
    own_accumulators_.clear();
    step_.clear();
    is_pending_ = false;
  }

  /// Call it before a step that is not followed.
  void stand_aside() noexcept {
    for (auto& some : earlier_accumulators_) some.clear();
  }

 private:
  void connect_listener() {
    listener_->owner = this;
    listener_->call = [](void* self, const CaughtCall& caught) { of(self).call(caught); };
    listener_->differentiate = [](void* self, GradientRequest& request) { return of(self).differentiate(request); };
    listener_->alias = [](void* self, std::size_t handle) { return of(self).alias(handle); };
    listener_->touch = [](void* self) { of(self).give_up(touched); };
  }

  static constexpr const char* touched = "the step uses a tensor's memory on the host, as data_ptr and accessor do";

  static Follower& of(void* self) { return *static_cast<Follower*>(self); }

  // A replay's fixed cost is mostly here. In a large program GCC would leave its many small calls as calls.
  [[gnu::flatten]] void call(const CaughtCall& caught) {
    const c10::OperatorHandle& op = caught.op;
    const auto run = [&] { caught.run(); };
    const Traits* known = is_pending_ ? &traits_of(op) : nullptr;
    if (known == nullptr || known->sets_flag) {
      run();
      return;
    }
    const Traits& traits = *known;
    const auto arguments = caught.arguments;
    bool has_placeholders = false;
    for_each_tensor_in(arguments,
                       [&](const at::Tensor& tensor) { has_placeholders |= placeholder_behind(tensor) != nullptr; });
    if (!has_placeholders && runs_at_once(op, traits, arguments, step_.inputs)) {
      run_at_once(caught);
      return;
    }

    const auto put_off = [&] {
      if (!traits.answers || !is_one_of(op, {"equal"})) require_recordable(op, traits, arguments);
      if (traits.written.any()) require_all_unmarked();  // it may change any of them
      if (traits.written.none() && op.schema().returns().empty()) refuse("the step calls {}", name_of(op));
      Call& followed = follow(Call::Kind::operation, &op, &traits, arguments);
      caught.drop_arguments();
      hand_out(followed, caught.stack);
    };
    attempt(put_off, run);
  }

  const Traits& traits_of(const c10::OperatorHandle& op) {
    const std::size_t position = step_.path.size();
    const Call* expected = likely_ != nullptr && position < likely_->size() ? (*likely_)[position].get() : nullptr;
    return expected != nullptr && expected->op == op ? *expected->traits : traits_[op];
  }

  [[gnu::noinline]] void run_at_once(const CaughtCall& caught) {
    if (shortcut_ != nullptr && caught.op.schema().returns().empty() && shortcut_(caught.op, caught.arguments)) {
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

  at::Tensor alias(std::size_t handle) {
    if (!is_catching_calls() || CallListener::of_this_thread() != listener_.get()) give_up(touched);
    c10::Stack stack{step_.tensors[handle]};
    return attempt([&] { follow_other(Call::Kind::alias, stack); }) ? stack[0].toTensor() : at::Tensor{};
  }

  std::optional<std::vector<at::Tensor>> differentiate(GradientRequest& request) {
    if (!is_pending_) return std::nullopt;
    const std::vector<at::Tensor> roots = tensors_behind(request.roots);
    const std::vector<at::Tensor> targets = tensors_behind(request.targets);
    c10::Stack stack{roots, targets, request.seeds, request.keep_graph, request.create_graph};
    const auto put_off = [&] {
      if (request.accumulates) refuse("the step calls backward itself");
      if (step_.carried_calls > 0)
        refuse("the step keeps a history across backward, and then calls torch::autograd::grad");
      if (!std::ranges::all_of(roots, &at::Tensor::defined) || !std::ranges::all_of(targets, &at::Tensor::defined)) {
        refuse("torch::autograd::grad is given a tensor that the step has neither computed nor used");
      }
      follow_other(Call::Kind::gradient, stack);
    };
    if (attempt(put_off)) return stack[0].toTensorVector();
    for (const auto& [edges, tensors] : {std::pair{&request.roots, &roots}, std::pair{&request.targets, &targets}}) {
      for (std::size_t i = 0; i < edges->size(); ++i) {
        if ((*tensors)[i].defined()) (*edges)[i] = torch::autograd::impl::gradient_edge((*tensors)[i]);
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::vector<at::Tensor> tensors_behind(const torch::autograd::edge_list& edges) const {
    using torch::autograd::AccumulateGrad;
    std::vector<at::Tensor> tensors(edges.size());
    for (std::size_t i = 0; i < edges.size(); ++i) {
      const torch::autograd::Node& node = *edges[i].function;
      if (typeid(node) == typeid(AccumulateGrad)) tensors[i] = static_cast<const AccumulateGrad&>(node).variable;
      for (const Placeholder* placeholder : step_.placeholders) {
        if (placeholder && placeholder->stands_behind(edges[i].function))
          tensors[i] = step_.tensors[placeholder->handle()];
      }
    }
    return tensors;
  }

  /// Replaces the arguments by the results, for a call that is no operation.
  void follow_other(Call::Kind kind, c10::Stack& stack) {
    Call& followed = follow(kind, nullptr, nullptr, stack);
    stack.clear();
    hand_out(followed, stack);
  }

  /// Adds a call to the path.
  Call& follow(Call::Kind kind, const c10::OperatorHandle* op, const Traits* traits,
               std::span<const c10::IValue> arguments) {
    words_.assign(1, op != nullptr ? std::bit_cast<std::intptr_t>(&op->operator_name()) : static_cast<Index>(kind));
    encode_present_mode(words_);
    handles_.clear();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].isTensor() && arguments[i].toTensor().defined()) {
        // As `encode` would, without its recursion.
        encode_tensor(arguments[i].toTensor(), kind == Call::Kind::gradient);
      } else if (traits != nullptr && traits->numbers[i] && may_vary(arguments[i], traits->free_numbers[i])) {
        step_.numbers.push_back({arguments[i].toScalar().toDouble(), step_.path.size(), i});
        words_.push_back(arguments[i].isInt() ? -100 : -101);
      } else {
        encode(arguments[i], words_,
               [&](const at::Tensor& tensor) { encode_tensor(tensor, kind == Call::Kind::gradient); });
      }
    }

    std::shared_ptr<Call> found = rehearsal_ ? nullptr : known_call();
    if (found) {
      for (const Draw& draw : found->draws) step_.drawn.push_back(draw.run());
    } else {
      found = learn(kind, op, traits, arguments);
    }
    return *step_.path.emplace_back(std::move(found));
  }

  void encode_tensor(const at::Tensor& tensor, bool edges_are_known) {
    const std::size_t known = step_.tensors.size();
    const Placeholder* placeholder = placeholder_behind(tensor);
    if (placeholder != nullptr) require_unmarked(*placeholder, edges_are_known);
    Input* input = placeholder != nullptr ? nullptr : &bind(tensor);
    const std::size_t handle = handles_.emplace_back(input != nullptr ? input->handle : placeholder->handle());
    const bool flagged = has_flag(tensor);
    // Without one, `torch::autograd::grad` would not say which leaf it is asked about.
    if (flagged && input == nullptr) {
      own_accumulators_.push_back(torch::autograd::impl::grad_accumulator(tensor));
    } else if (flagged && c10::GradMode::is_enabled() && !std::exchange(input->has_accumulator, true) &&
               !is_spent(tensor)) {
      accumulators_.push_back(torch::autograd::impl::grad_accumulator(tensor));
    }
    const bool borrowed = handle == known && input->borrowed;
    words_.push_back((static_cast<Index>(handle) * 4) + (Index{flagged} * 2) + Index{borrowed});
    if (handle == known) encode_layout(tensor, words_);
  }

  Input& bind(const at::Tensor& tensor) {
    if (!is_plain(tensor)) refuse("the step uses a sparse, quantized or otherwise special tensor");
    if (tensor.requires_grad() && (!has_flag(tensor) || tensor.grad_fn()) && !is_spent(tensor)) {
      refuse("the step uses a tensor whose history began outside it, or in a custom autograd function");
    }
    if (has_hooks(tensor)) refuse("a parameter has a hook from register_hook");
    Input* input = step_.inputs.find(tensor);
    if (step_.inputs.awaits_write(tensor, input))
      refuse("the step writes to a tensor, and then uses one that overlaps it");
    if (input != nullptr) return *input;
    step_.tensors.push_back(tensor);
    step_.placeholders.push_back(nullptr);
    return step_.inputs.add(tensor, step_.tensors.size() - 1);
  }

  static void require_unmarked(const Placeholder& placeholder, bool edges_are_known = false) {
    if (placeholder.is_marked(edges_are_known))
      refuse("the step uses register_hook, retain_grad or a custom autograd function");
  }

  void require_all_unmarked() const {
    for (const Placeholder* placeholder : step_.placeholders) {
      if (placeholder != nullptr) require_unmarked(*placeholder);
    }
  }

  std::shared_ptr<Call> known_call() {
    const std::size_t position = step_.path.size();
    const auto continues = [&](const Path* path) __attribute__((always_inline)) {
      return position < path->size() && (position == 0 || (*path)[position - 1] == step_.path.back()) &&
             are_equal((*path)[position]->words, words_);
    };
    if (likely_ == nullptr || !continues(likely_)) {
      const auto found = std::ranges::find_if(paths_, continues);
      if (found == paths_.end()) return nullptr;
      likely_ = *found;
    }
    return (*likely_)[position];
  }

  [[gnu::noinline]] std::shared_ptr<Call> learn(Call::Kind kind, const c10::OperatorHandle* op, const Traits* traits,
                                                std::span<const c10::IValue> arguments) {
    if (!may_learn_) refuse(no_room);
    auto made = std::make_shared<Call>(
        Call{kind, op != nullptr ? std::optional{*op} : std::nullopt, traits, Mode::present(), words_});
    Call& call = *made;
    // The cache would outlive the scope that the step's code has given it.
    if (call.mode.caches_casts) refuse("the step turns autocast on with its cache, which fulmen::Autocast leaves off");
    if (c10::InferenceMode::is_enabled()) refuse("the step turns inference mode on");
    auto handle = handles_.begin();
    call.arguments = describe(arguments, [&](const at::Tensor& tensor) {
      if (has_flag(tensor)) call.flagged.push_back(*handle);
      return *handle++;
    });
    call.first_made = step_.tensors.size();
    rehearsal().learn(call, step_.path.size(), step_.numbers);
    return made;
  }

  Rehearsal& rehearsal() {
    if (!rehearsal_) {
      rehearsal_.emplace(traits_, step_.inputs, step_.drawn);
      for (std::size_t i = 0; i < step_.path.size(); ++i) rehearsal_->repeat(*step_.path[i], i, step_.numbers);
    }
    return *rehearsal_;
  }

  void hand_out(Call& call, c10::Stack& stack) {
    for (auto& [appearance, tensor] : call.made) {
      if (!tensor.defined()) {
        tensor = at::detail::make_tensor<Placeholder>(*listener_, step_.tensors.size(), appearance);
      }
      step_.placeholders.emplace_back(static_cast<Placeholder*>(tensor.unsafeGetTensorImpl()))->reset(appearance);
      step_.tensors.push_back(std::move(tensor));
    }
    for (const auto& [handle, appearance] : call.changes) {
      if (Placeholder* changed = step_.placeholders[handle]) changed->change(appearance);
    }
    for (const std::size_t input : call.written) {
      step_.inputs.note_write(input);
      seals_.add(step_.inputs.all()[input].tensor.storage());
    }
    push(call.results, stack, [&](std::size_t handle) -> const at::Tensor& { return step_.tensors[handle]; });
  }

  /// Whatever goes wrong means giving up. An error that is the step's own then comes again, from the eager calls.
  bool attempt(const auto& action, const auto&... instead) {
    if (!is_pending_) return false;
    std::string reason;
    try {
      action();
      return true;
    } catch (const c10::Error& error) {
      reason = error.msg();
    } catch (const std::exception& error) {
      reason = error.what();
    }
    give_up(std::move(reason), instead...);
    return false;
  }

  [[gnu::noinline]] void give_up(std::string reason, const auto& then) {
    const std::scoped_lock lock{giving_up_};  // the step's code may have handed placeholders to other threads
    if (!is_pending_) return then();
    is_pending_ = false;
    reason_ = std::move(reason);
    seals_.lift();
    rehearsal_.reset();
    stand_aside();
    accumulators_.clear();
    step_.catch_up(traits_, then);
    hear(false);
  }

  std::shared_ptr<CallListener> listener_ = std::make_shared<CallListener>();
  CatchingCalls::Chain chain_;
  Shortcut shortcut_;
  TraitsTable traits_;
  std::span<const Path* const> paths_;
  const Path* likely_ = nullptr;
  bool may_learn_ = false;
  bool is_pending_ = false;

  PendingStep step_;
  std::optional<Rehearsal> rehearsal_;
  std::optional<std::string> reason_;
  std::vector<AutogradNode> accumulators_;      // of inputs
  std::vector<AutogradNode> own_accumulators_;  // of placeholders
  // Those of the last pieces' inputs, which saves making them anew.
  std::array<std::vector<AutogradNode>, 3> earlier_accumulators_;
  std::size_t pieces_ = 0;
  Seals<> seals_;
  std::recursive_mutex giving_up_;

  // Of the present call.
  Words words_;
  std::vector<std::size_t> handles_;
};

}  // namespace fulmen::detail::graph
