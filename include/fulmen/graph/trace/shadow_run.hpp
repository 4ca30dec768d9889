#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include <c10/core/AutogradState.h>

#include <fulmen/graph/backends/runtime/quiet_floats.hpp>
#include <fulmen/graph/trace/lstm.hpp>
#include <fulmen/graph/trace/recorded_function.hpp>
#include <fulmen/graph/trace/shadow_ending.hpp>

namespace fulmen::detail::graph {

/// Runs a step's calls eagerly on the side, to learn what they return and which kernels they come down to. It has
/// tensors of its own, so it leaves no mark on the step's.
class ShadowRun {
 public:
  /// Without symbols, all sizes are those of the present step.
  ShadowRun(TraitsTable& traits, PendingStep& step, bool with_symbols, Recurrence recurrence)
      : step_{step}, tracer_{traits, step.drawn}, with_symbols_{with_symbols}, recurrence_{recurrence} {}

  KnownSizes known_sizes;

  /// Runs the calls on the step's path that it has not run yet.
  void follow_path() {
    while (done_ < step_.path.size()) {
      const Call& call = *step_.path[done_];
      for_each_made(call, run(call), [&](std::size_t handle, const at::Tensor& tensor) { add(handle, tensor); });
      for (const auto& [handle, meta] : call.changes) metas_[handle] = meta_of(handle);
      if (call.kind == Call::Kind::read && call.kept != tracer_.buffers.kept())
        refuse("LibTorch computes the step in another way for these sizes");
    }
  }

  /// Runs the call that comes next, which is new, and fills in what it does.
  void learn(Call& call) {
    const c10::Stack results = run(call);
    call.changes.clear();
    call.made.clear();
    if (call.kind == Call::Kind::function || (call.traits != nullptr && call.traits->written.any())) note_changes(call);
    call.results = describe(results, [&](const at::Tensor& tensor) {
      const auto [found, is_new] = handles_.try_emplace(tensor.unsafeGetTensorImpl(), none);
      if (!is_new && tensors_[found->second].is_same(tensor)) return found->second;
      const std::size_t handle = call.first_made + call.made.size();
      add(handle, tensor);
      call.made.push_back({*metas_[handle]});
      return handle;
    });
    call.draws = std::move(tracer_.draws);
    call.generator = tracer_.generator;
    call.kept = tracer_.buffers.kept();
    if (call.generator && !call.draws.empty()) refuse("{} draws random numbers in two ways", name_of(*call.op));
  }

  /// The graph of the segment that the last call, a read, has ended.
  Graph take_segment() { return std::move(segment_); }

  /// Runs backward if there is a loss, and returns the last segment.
  Graph finish(const Ending& ending) && {
    const Scope scope{tracer_};
    return ShadowEnding{tracer_, step_.inputs.all(), tensors_}.graph_of(ending);
  }

 private:
  /// Lets the tracer hear the kernels. It keeps autograd on this thread, which would give a device's nodes to another.
  struct Scope {
    explicit Scope(Tracer& tracer) : listening{tracer}, symbols{tracer.showing_symbols()} {
      c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { c10::AutogradState::get_tls_state().set_multithreading_enabled(had_threads); }

    bool had_threads = c10::AutogradState::get_tls_state().get_multithreading_enabled();
    QuietFloats quiet;
    CatchingKernels listening;
    ScopedValue<bool> symbols;
  };

  /// Runs the next call on the shadow's tensors, and returns its results.
  c10::Stack run(const Call& call) {
    const std::size_t index = done_++;
    add_inputs(call);
    const Scope scope{tracer_};
    const DispatchStateGuard as_called{state_for(call)};
    // With class weights and label smoothing it selects the labels that count, and only sums their weights.
    tracer_.begin_call(index, /*allows_data_dependence=*/call.is("cross_entropy_loss"));
    c10::Stack stack =
        arguments_for(call, index, step_.numbers, [&](std::size_t handle) { return tensors_[handle]; }, with_symbols_);
    switch (call.kind) {
      case Call::Kind::read:
        end_segment(call, stack[0].toTensorVector());
        return {};
      case Call::Kind::function:
        add_function(stack);
        return {};
      case Call::Kind::backward_start:
        backward_ = {static_cast<std::size_t>(stack[0].toInt()), index};
        return {recorded_function(functions_[backward_.first]).completed({})};
      case Call::Kind::backward_end:
        recorded_function(functions_[backward_.first]).take_backward(step_, backward_.second, call, tensors_);
        return {};
      default:
        break;
    }
    if (call.is("equal")) {
      foresee_equal(stack);
    } else if (is_whole(call, stack)) {
      tracer_.run_whole(*call.op, stack);
    } else if (recurrence_ == Recurrence::as_libtorch || !call.is("lstm") || !unroll_lstm(stack)) {
      perform(call, stack);
    }
    return stack;
  }

  /// Whether a composite operation is recorded as if it were a kernel.
  [[nodiscard]] bool is_whole(const Call& call, const c10::Stack& stack) const {
    if (call.is("lstm") || call.is("gru"))
      return recurrence_ == Recurrence::whole && !call.state.gradients && is_plain_recurrence(stack);
    // These two read values between their kernels.
    return call.is("one_hot") ||
           (call.is("max_pool1d") && !(call.state.gradients && stack[0].toTensor().requires_grad()));
  }

  void add_inputs(const Call& call) {
    for (const View& layout : call.inputs) {
      const Input& input = step_.inputs.all()[inputs_];
      const at::Tensor own = tracer_.borrow(Value::Role::input, inputs_, with_symbols_ ? layout : input.layout(),
                                            input.data(), input.tensor.device());
      add(input.handle, own, inputs_++);
    }
    for (const Argument& argument : call.arguments) {
      for (const Size& size : argument.sizes) size.is_constant() ? void() : known_sizes.add(size);
    }
  }

  void add(std::size_t handle, const at::Tensor& tensor, std::size_t input = none) {
    tensors_.resize(std::max(tensors_.size(), handle + 1));
    metas_.resize(tensors_.size());
    tensors_[handle] = tensor;
    handles_[tensor.unsafeGetTensorImpl()] = handle;
    const c10::Storage& storage = tensor.storage();
    Memory& memory = memories_.try_emplace(storage.unsafeGetStorageImpl(), Memory{storage.getWeakStorageImpl(), input})
                         .first->second;
    memory.handles.push_back(handle);
    metas_[handle] = meta_of(handle);
    known_sizes.add(metas_[handle]->layout.sizes);
    if (input == none) alive_.push_back(handle);
  }

  [[nodiscard]] TensorMeta meta_of(std::size_t handle) const {
    const at::Tensor& tensor = tensors_[handle];
    const Memory& memory = memories_.at(tensor.storage().unsafeGetStorageImpl());
    return {SymbolicTensor::layout_of(tensor),
            tensor.key_set(),
            tensor.device(),
            tensor.requires_grad() && !has_flag(tensor),
            version_of(tensor),
            memory.handles.front(),
            memory.input};
  }

  /// Notes what a call has changed in its arguments, and in whatever shares their memory.
  void note_changes(Call& call) {
    std::vector<const Memory*> seen;
    for (const Argument& argument : call.arguments) {
      for (const std::size_t given : argument.tensors) {
        const Memory* const memory =
            given == none ? nullptr : &memories_.at(tensors_[given].storage().unsafeGetStorageImpl());
        if (memory == nullptr || std::ranges::count(seen, memory) > 0) continue;
        for (const std::size_t handle : seen.emplace_back(memory)->handles) {
          if (step_.placeholders[handle] == nullptr || !tensors_[handle].defined()) continue;
          // A version only matters to a function that has saved the tensor, and that is not told of its views.
          TensorMeta now = meta_of(handle);
          if (handle != given) now.version = metas_[handle]->version;
          if (now != *metas_[handle]) metas_[handle] = call.changes.emplace_back(handle, now).second;
        }
      }
    }
  }

  /// What the step's code has let go dies here too, unless autograd has saved it. The rest is kept.
  void end_segment(const Call& read, const std::vector<at::Tensor>& wanted) {
    std::erase_if(alive_, [&](std::size_t handle) {
      if (!std::ranges::binary_search(read.held, handle)) tensors_[handle].reset();
      return !tensors_[handle].defined();
    });
    std::vector<std::size_t> values;
    values.reserve(wanted.size());
    for (const at::Tensor& tensor : wanted) values.push_back(tracer_.read(tensor).value);
    segment_ = tracer_.buffers.cut(values);
  }

  void add_function(const c10::Stack& arguments) {
    RecordedFunction& function = recorded_function(functions_.emplace_back(RecordedFunction::attached_to(arguments)));
    function.with_symbols = with_symbols_;
    function.on_call = [this](std::size_t call) { tracer_.begin_call(call); };
  }

  /// An exported file takes a tensor to equal itself and no other. This refuses an example for which that is wrong.
  void foresee_equal(c10::Stack& stack) const {
    const auto plain_sizes = tracer_.showing_symbols(false);
    const c10::impl::ExcludeDispatchKeyGuard unheard{kernel_key};
    const bool same = stack[0].toTensor().is_same(stack[1].toTensor());
    if (stack[0].toTensor().equal(stack[1].toTensor()) != same)
      refuse("aten::equal hands a tensor's value to the host");
    stack = {same};
  }

  /// A storage, and the tensors that lie in it.
  struct Memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps the address taken
    std::size_t input;
    std::vector<std::size_t> handles{};
  };

  PendingStep& step_;
  Tracer tracer_;
  bool with_symbols_;
  Recurrence recurrence_;
  std::size_t done_ = 0;             // calls that have run
  std::size_t inputs_ = 0;           // inputs that those have used
  std::vector<at::Tensor> tensors_;  // these two by handle
  std::vector<std::optional<TensorMeta>> metas_;
  std::vector<std::size_t> alive_;
  std::unordered_map<const c10::TensorImpl*, std::size_t> handles_;
  std::unordered_map<const c10::StorageImpl*, Memory> memories_;
  std::vector<AutogradNode> functions_;
  std::pair<std::size_t, std::size_t> backward_;  // the function whose backward is under way, and its first call
  Graph segment_;
};

}  // namespace fulmen::detail::graph
