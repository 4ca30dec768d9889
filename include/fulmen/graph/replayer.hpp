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
#include <fulmen/graph/backends/cpu/in_place.hpp>
#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/segment.hpp>
#include <fulmen/graph/trace/recorder.hpp>

namespace fulmen::detail::graph {

/// Follows a step's code, and computes the step with the program for its path. Each *slot*, such as one optimizer's
/// step or one section of a step, has its own recordings and its own record of failures.
class Replayer {
 public:
  /// After so many failures in a row it tries less and less often.
  static constexpr int patience = 3;

  explicit Replayer(const EngineOptions& options)
      : options_{options},
        recorder_{{.compute = [this](Call& read) { compute_segment(read); },
                   .shortcut = options.exact ? nullptr : cpu::change_lists,
                   .follows_functions = !options.exact}} {
    recorder_.learner().recurrence = options.exact ? Recurrence::as_libtorch : Recurrence::unrolled;
    enter(0);
  }

  [[nodiscard]] bool is_exact() const { return options_.exact; }

  /// The present one, to which the next two refer.
  [[nodiscard]] std::size_t slot() const { return slot_number_; }
  /// Why the latest step that it tried ran eagerly.
  [[nodiscard]] const std::string& failure() const { return slot_->failure; }
  [[nodiscard]] bool is_discouraged() const { return slot_->failures >= patience; }

  /// Those of all slots.
  [[nodiscard]] std::vector<std::string> explanations() const {
    std::vector<std::string> all;
    for (const auto& [number, slot] : slots_) {
      for (const auto& entry : slot.recordings.all()) {
        Explanation reads;
        for (const auto& call : entry.item->path) {
          if (call->segment) reads += call->segment->explanations().front();
        }
        for (const Explanation& last : entry.item->last.explanations())
          all.push_back((Explanation{reads} += last).text());
      }
    }
    return all;
  }

  /// Begins a step. If this says true, run its code through `follow` and then call `forward` or `evaluate`. Otherwise
  /// just run it, unless it has further sections.
  bool wants(std::span<const at::Tensor* const> batch, std::size_t slot = 0) {
    release();
    recorder_.step().inputs.begin(batch);
    return begin_section(slot);
  }

  /// If the code throws, what it has done so far takes effect.
  void follow(c10::function_ref<void()> code) {
    try {
      const CatchingCalls listening = recorder_.listen();
      if (!is_followed_) recorder_.hear(false);
      code();
    } catch (...) {
      recorder_.give_up("the step throws");
      release();
      throw;
    }
  }

  /// Makes the tensors that the code has handed over real. Unless that ran eagerly, they have no history, and
  /// `backward` can follow. `loss` is among them, or null.
  Execution forward(std::span<at::Tensor* const> results, at::Tensor* loss) {
    if (loss != nullptr) return end_section(results, loss, /*keeps_graph=*/false, /*is_last=*/true);
    recorder_.give_up("the step returns no loss");
    release();
    return Execution::eager;
  }

  /// Likewise for a step, or its last section, that backward does not follow.
  Execution evaluate(std::span<at::Tensor* const> results) {
    for (const at::Tensor* tensor : results) {
      if (tensor->requires_grad() && recorder_.placeholder_behind(*tensor) != nullptr) {
        recorder_.give_up("it returns a tensor that requires a gradient");
      }
    }
    const Execution execution = end_section(results, nullptr, /*keeps_graph=*/false, /*is_last=*/true);
    release();
    return execution;
  }

  /// Ends a section from within `follow`, as `forward` would, and hears no call until `resume`.
  Execution pause(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph) {
    recorder_.hear(false);
    return end_section(results, loss, keeps_graph, /*is_last=*/false);
  }

  /// Begins the next section, and says whether it is followed. One that has placeholders left over stays at their slot.
  bool resume(std::size_t slot) {
    if (carries_ && !recorder_.is_pending()) fail(*recorder_.reason());
    release_section();
    if (carries_) {
      is_followed_ = true;
      begin_following();
    } else {
      begin_section(slot);
    }
    recorder_.hear(is_followed_);
    return is_followed_;
  }

  /// Makes the present section eager.
  void give_up(std::string reason) { recorder_.give_up(std::move(reason)); }

  /// Whether backward would have to run code of the user's, so that the gradients must pass through autograd.
  [[nodiscard]] bool parameters_have_hooks() const {
    return std::ranges::any_of(program_->gradients(),
                               [&](const Gradient& gradient) { return has_hooks(owner_of(gradient)); });
  }

  /// What `backward` is to do to a parameter, or null if it cannot update it.
  [[nodiscard]] Update* update_for(const at::Tensor& parameter) {
    const std::span<const Gradient> gradients = program_->gradients();
    for (std::size_t tries = 0; tries < gradients.size(); ++tries) {
      next_gradient_ = next_gradient_ + 1 < gradients.size() ? next_gradient_ + 1 : 0;  // they mostly come in order
      const Gradient& gradient = gradients[next_gradient_];
      if (gradient.input == none || !owner_of(gradient).is_same(parameter)) continue;
      const bool is_safe = is_alone(recorder_.step().inputs.all()[gradient.input]);
      return is_safe ? program_->update_for(next_gradient_) : nullptr;
    }
    return nullptr;
  }

  /// Adds to the parameters' gradients as autograd would. `seed` is the gradient of the loss. With `checks` it says
  /// whether all that it has added is known to be finite.
  bool backward(const at::Tensor& seed, bool checks) {
    const auto afterwards = c10::make_scope_exit([&] { release_section(); });
    const bool hooked = parameters_have_hooks();
    const std::size_t count = program_->gradients().size();
    for (std::size_t i = 0; checks && i < count; ++i) {
      Update* const update = program_->update_for(i);
      checks = update != nullptr;
      if (checks) update->rule = Update::Rule::check, update->is_spoiled = false;
    }
    program_->backward(recorder_.step(), workspace_, seed, [&](const at::Tensor& leaf, const at::Tensor& gradient) {
      if (is_spent(leaf)) refuse_second_backward();
      if (!leaf.requires_grad()) return;
      if (leaf.sizes() != gradient.sizes()) refuse_reshaped_parameter();
      checks = checks && !hooked && !leaf.grad().defined();
      hooked || (leaf.grad().defined() && leaf.grad().is_sparse()) ? leaf.backward(gradient)
                                                                   : accumulate(leaf, gradient);
    });
    for (std::size_t i = 0; checks && i < count; ++i) checks = !program_->update_for(i)->is_spoiled;
    return checks;
  }

  /// Lets go of the present step.
  void release() noexcept {
    carries_ = false;
    release_section();
  }

 private:
  /// One way through a step's code. Its reads hold the programs of all segments but the last.
  struct Recording {
    Path path;
    Ending ending;
    Segment last;
  };

  struct Slot {
    Cache<Recording> recordings;
    std::vector<const Path*> paths{};  // theirs, in their order
    std::string failure{};
    int failures = 0;
    std::int64_t pause = 0;
  };

  void enter(std::size_t slot) {
    if (slot_ == nullptr || slot != slot_number_)
      slot_ = &slots_.try_emplace(slot, InPlace{[&] { return Slot{Cache<Recording>{options_.max_recordings}}; }})
                   .first->second;
    slot_number_ = slot;
  }

  bool begin_section(std::size_t slot) {
    enter(slot);
    is_followed_ = is_worth_following();
    is_followed_ ? begin_following() : recorder_.stand_aside();
    return is_followed_;
  }

  void begin_following() {
    has_recorded_ = false;
    recorder_.begin(slot_->paths, slot_->recordings.can_make_room());
  }

  Execution end_section(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph, bool is_last) {
    if (!std::exchange(is_followed_, false)) return Execution::eager;
    const PendingStep& step = recorder_.step();
    if (loss == nullptr && recorder_.is_pending() && step.path.size() == (is_last ? 0 : step.carried_calls)) {
      if (!carries_) release();
      return Execution::idle;
    }
    auto unless_held = c10::make_scope_exit([&] { release(); });
    targets_.clear();
    ending_.outputs.clear();
    std::tie(ending_.has_loss, ending_.keeps_graph, ending_.is_last) =
        std::tuple{loss != nullptr, keeps_graph, is_last};
    if (loss != nullptr && !note_output(loss))
      recorder_.give_up("the loss does not come from the step's own operations");
    for (at::Tensor* tensor : results) {
      if (tensor != loss) note_output(tensor);
    }
    if (!recorder_.end(ending_) || !compute()) {
      fail(*recorder_.reason());
      return Execution::eager;
    }
    if (!carries_) slot_->failures = 0;
    unless_held.release();
    return has_recorded_ ? Execution::recorded : Execution::replayed;
  }

  void release_section() noexcept {
    if (program_ != nullptr) std::exchange(program_, nullptr)->release();
    read_by_backward_.clear();
    carries_ = carries_ && recorder_.is_pending();
    if (!carries_) recorder_.release();
  }

  bool is_worth_following() {
    slot_->recordings.tick();
    if (slot_->pause > 0) {
      --slot_->pause;
      return false;
    }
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

  [[nodiscard]] const at::Tensor& owner_of(const Gradient& gradient) const {
    return recorder_.step().tensors[gradient.handle];
  }

  /// Whether the step reads a parameter's memory through that tensor alone, and it still lies where it lay.
  [[nodiscard]] bool is_alone(const Input& own) const {
    if (own.tensor.const_data_ptr() != own.extent.data || own.is_overwritten) return false;
    return own.tensor.storage().use_count() == 2 ||  // its own, and that of read_by_backward_
           std::ranges::none_of(recorder_.step().inputs.all(), [&](const Input& other) {
             return &other != &own && other.extent.overlaps(own.extent);
           });
  }

  bool note_output(at::Tensor* tensor) {
    const Placeholder* placeholder = recorder_.placeholder_behind(*tensor);
    if (placeholder == nullptr) return false;
    targets_.push_back(tensor);
    ending_.outputs.push_back(placeholder->handle());
    return true;
  }

  /// Where the segment begins that the path's calls up to `end` have led to.
  [[nodiscard]] std::size_t start_of_segment(std::size_t end) const {
    while (end > 0 && recorder_.step().path[end - 1]->kind != Call::Kind::read) --end;
    return end;
  }

  Program& program_for(Segment& segment, c10::function_ref<Graph()> trace) {
    const auto [program, is_new] = segment.program_for(recorder_.step(), recorder_.learner().symbols, trace);
    has_recorded_ = has_recorded_ || is_new;
    return program;
  }

  void compute_segment(Call& read) {
    if (!read.segment)
      read.segment = std::make_shared<Segment>(options_, start_of_segment(recorder_.step().path.size() - 1));
    Program& program = program_for(*read.segment, [&] { return recorder_.learner().trace_segment(); });
    const auto afterwards = c10::make_scope_exit([&] { program.release(); });
    program.forward(recorder_.step(), workspace_);
  }

  /// Finds or makes the recording for the section, and returns the program of its last segment.
  Program& choose() {
    const PendingStep& step = recorder_.step();
    const auto trace = [&] { return recorder_.learner().trace_ending(ending_); };
    for (const auto& entry : slot_->recordings.all()) {
      Recording& recording = *entry.item;
      if (recording.path.back() != step.path.back() || recording.ending != ending_) continue;
      if (slot_->recordings.use(recording)) list_paths();
      return program_for(recording.last, trace);
    }
    if (!slot_->recordings.can_make_room()) refuse(no_room);
    auto made =
        std::make_unique<Recording>(Recording{step.path, ending_, {options_, start_of_segment(step.path.size())}});
    Program& program = program_for(made->last, trace);
    slot_->recordings.add(std::move(made));
    list_paths();
    return program;
  }

  void list_paths() {
    slot_->paths.clear();
    for (const auto& entry : slot_->recordings.all()) slot_->paths.push_back(&entry.item->path);
  }

  bool compute() {
    PendingStep& step = recorder_.step();
    std::exception_ptr mistake;
    const auto run = [&] {
      program_ = &choose();
      if (options_.exact && step.carried_calls > 0) require_one_gradient_each();
      for (const std::size_t index : program_->saved_inputs()) {
        const Input& input = step.inputs.all()[index];
        if (!input.closed_as && version_of(input.tensor) != input.version)
          refuse("the step overwrites a tensor that backward needs");
      }
      try {
        program_->forward(step, workspace_);
      } catch (const MisconfigurationError&) {
        mistake = std::current_exception();
        throw;
      }
    };
    const bool has_run = recorder_.attempt(run);
    if (mistake) std::rethrow_exception(mistake);
    if (!has_run) return false;
    if (ending_.has_loss) {
      for (const Input& input : step.inputs.all()) read_by_backward_.push_back(input.tensor.storage());
    }
    carries_ = program_->settled().size() < ending_.held.size();
    recorder_.close(carries_);
    for (std::size_t i = targets_.size(); const std::size_t handle : program_->settled())
      recorder_.settle(handle, program_->output(i++).storage());
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      const bool is_loss = i == 0 && ending_.has_loss;
      if (is_loss || recorder_.placeholder_behind(*targets_[i]) != nullptr) *targets_[i] = program_->output(i);
    }
    return true;
  }

  /// A parameter that two sections use would get two sums, and so other bits than from autograd.
  void require_one_gradient_each() const {
    const std::span<const Gradient> gradients = program_->gradients();
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const auto is_same = [&](const Gradient& other) { return owner_of(other).is_same(owner_of(gradients[i])); };
      if (std::ranges::any_of(gradients.first(i), is_same)) {
        refuse("a loss depends on a parameter both before and after another call of its optimizers");
      }
    }
  }

  bool fail(std::string reason) {
    slot_->failure = std::move(reason);
    slot_->failures = std::min(slot_->failures + 1, patience + 4);
    if (is_discouraged()) slot_->pause = std::int64_t{4} << (2 * (slot_->failures - patience));
    return false;
  }

  EngineOptions options_;
  Workspace workspace_;
  Recorder recorder_;
  std::map<std::size_t, Slot> slots_;
  const torch::autograd::Engine* registered_ = nullptr;

  // Of the present step.
  std::size_t slot_number_ = 0;
  Slot* slot_ = nullptr;
  bool is_followed_ = false;
  bool carries_ = false;  // placeholders of an earlier section
  bool has_recorded_ = false;
  std::vector<at::Tensor*> targets_;
  Ending ending_;
  Program* program_ = nullptr;
  std::vector<c10::Storage> read_by_backward_;  // a hook may give an input other memory before then
  std::size_t next_gradient_ = 0;
};

}  // namespace fulmen::detail::graph
