#pragma once

#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/graph/backends/cpu/in_place.hpp>
#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/gradients.hpp>
#include <fulmen/graph/slot.hpp>
#include <fulmen/graph/trace/recorder.hpp>

namespace fulmen::detail::graph {

/// The implementation of `Engine`, which describes each call. It has the recorder follow a section's code, and then
/// finds or makes the program for the path that the code has taken, and runs it.
class Replayer {
 public:
  explicit Replayer(const EngineOptions& options)
      : options_{options},
        recorder_{{.compute = [this](Call& read) { compute_segment(read); },
                   .shortcut = options.exact ? nullptr : cpu::change_lists,
                   .follows_functions = !options.exact}} {
    recorder_.learner().recurrence = options.exact ? Recurrence::as_libtorch : Recurrence::unrolled;
    enter(0);
  }

  [[nodiscard]] bool is_exact() const { return options_.exact; }
  [[nodiscard]] std::size_t slot_number() const { return slot_number_; }
  [[nodiscard]] const RecordingSlot& slot() const { return *slot_; }

  [[nodiscard]] std::vector<std::string> explanations() const {
    std::vector<std::string> all;
    for (const auto& [number, slot] : slots_) slot.add_explanations(all);
    return all;
  }

  bool wants(std::span<const at::Tensor* const> batch, std::size_t slot = 0) {
    release();
    recorder_.step().inputs.begin(batch);
    return begin_section(slot);
  }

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

  Execution forward(std::span<at::Tensor* const> results, at::Tensor* loss) {
    if (loss != nullptr) return end_section(results, loss, /*keeps_graph=*/false, /*is_last=*/true);
    recorder_.give_up("the step returns no loss");
    release();
    return Execution::eager;
  }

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

  Execution pause(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph) {
    recorder_.hear(false);
    return end_section(results, loss, keeps_graph, /*is_last=*/false);
  }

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

  void give_up(std::string reason) { recorder_.give_up(std::move(reason)); }

  [[nodiscard]] bool parameters_have_hooks() const { return any_has_hooks(*program_, recorder_.step()); }

  [[nodiscard]] Update* update_for(const at::Tensor& parameter) {
    return find_update(*program_, recorder_.step(), parameter, latest_gradient_);
  }

  bool backward(const at::Tensor& seed, bool checks) {
    const auto afterwards = c10::make_scope_exit([&] { release_section(); });
    return run_program_backward(*program_, recorder_.step(), workspace_, seed, checks);
  }

 private:
  /// Lets go of the present step.
  void release() noexcept {
    carries_ = false;
    release_section();
  }

  void enter(std::size_t slot) {
    if (slot_ == nullptr || slot != slot_number_)
      slot_ = &slots_.try_emplace(slot, options_.max_recordings).first->second;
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
    recorder_.begin(slot_->paths(), slot_->has_room());
  }

  /// Computes the section, and makes `results` real. The step is let go unless that succeeds.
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
    ending_.has_loss = loss != nullptr;
    ending_.keeps_graph = keeps_graph;
    ending_.is_last = is_last;
    if (loss != nullptr && !note_output(loss))
      recorder_.give_up("the loss does not come from the step's own operations");
    for (at::Tensor* tensor : results) {
      if (tensor != loss) note_output(tensor);
    }
    if (!recorder_.end(ending_) || !compute()) {
      fail(*recorder_.reason());
      return Execution::eager;
    }
    if (!carries_) slot_->note_success();
    unless_held.release();
    return has_recorded_ ? Execution::recorded : Execution::replayed;
  }

  /// The recorder keeps its calls only if it carries placeholders into the next section.
  void release_section() noexcept {
    if (program_ != nullptr) std::exchange(program_, nullptr)->release();
    read_by_backward_.clear();
    carries_ = carries_ && recorder_.is_pending();
    if (!carries_) recorder_.release();
  }

  bool is_worth_following() {
    if (!slot_->begin_section()) return false;
    if (is_catching_calls()) return fail("it runs within another recorded step");
    if (registered_ != &torch::autograd::Engine::get_default_engine()) registered_ = register_with_libtorch();
    return registered_ != nullptr || fail(cannot_register);
  }

  /// Adds a placeholder to what the section hands over. False for a real tensor.
  bool note_output(at::Tensor* tensor) {
    const Placeholder* placeholder = recorder_.placeholder_behind(*tensor);
    if (placeholder == nullptr) return false;
    targets_.push_back(tensor);
    ending_.outputs.push_back(placeholder->handle());
    return true;
  }

  /// The place after the last read among the path's first `end` calls.
  [[nodiscard]] std::size_t start_of_segment(std::size_t end) const {
    while (end > 0 && recorder_.step().path[end - 1]->kind != Call::Kind::read) --end;
    return end;
  }

  Program& program_for(Segment& segment, c10::function_ref<Graph()> trace) {
    const auto [program, is_new] = segment.program_for(recorder_.step(), recorder_.learner().symbols, trace);
    has_recorded_ = has_recorded_ || is_new;
    return program;
  }

  /// Computes the segment that a read ends. The read keeps that segment's programs.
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
    using Recording = RecordingSlot::Recording;
    if (Recording* known = slot_->find(step.path, ending_)) return program_for(known->last, trace);
    if (!slot_->has_room()) refuse(no_room);
    auto made =
        std::make_unique<Recording>(Recording{step.path, ending_, {options_, start_of_segment(step.path.size())}});
    Program& program = program_for(made->last, trace);
    slot_->add(std::move(made));
    return program;
  }

  /// Runs the last segment's forward pass, and puts real tensors in place of the results. False if the step has turned
  /// eager.
  bool compute() {
    PendingStep& step = recorder_.step();
    std::exception_ptr mistake;  // the user's, which an eager step would not report
    const auto run = [&] {
      program_ = &choose();
      if (options_.exact && step.carried_calls > 0) require_one_gradient_each(*program_, step);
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

  bool fail(std::string reason) {
    slot_->note_failure(std::move(reason));
    return false;
  }

  EngineOptions options_;
  Workspace workspace_;
  Recorder recorder_;
  std::map<std::size_t, RecordingSlot> slots_;
  const torch::autograd::Engine* registered_ = nullptr;  // autograd's default engine, while the registration holds

  // Of the present step.
  std::size_t slot_number_ = 0;
  RecordingSlot* slot_ = nullptr;
  bool is_followed_ = false;
  bool carries_ = false;  // placeholders of an earlier section are still in use
  bool has_recorded_ = false;
  std::vector<at::Tensor*> targets_;  // the caller's tensors, one for each of the ending's outputs
  Ending ending_;
  Program* program_ = nullptr;
  std::vector<c10::Storage> read_by_backward_;  // a hook may give an input other memory before then
  std::size_t latest_gradient_ = 0;             // where `update_for` goes on searching
};

}  // namespace fulmen::detail::graph
