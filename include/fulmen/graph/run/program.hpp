#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/graph/kernels/targets.hpp>
#include <fulmen/graph/passes/dead_code.hpp>
#include <fulmen/graph/passes/lower.hpp>
#include <fulmen/graph/passes/updates.hpp>
#include <fulmen/graph/record/step.hpp>
#include <fulmen/graph/run/explanation.hpp>
#include <fulmen/graph/run/task.hpp>

namespace fulmen::detail::graph {

/// A graph after all passes, which computes the steps of one path.
class Program {
 public:
  /// With `exact` it gives LibTorch's bits.
  Program(Graph graph, bool exact) : Program{graph, stages_of(graph, exact), exact} {}

  [[nodiscard]] const std::string& explanation() const { return explanation_; }
  [[nodiscard]] std::span<const Effect> gradients() const { return graph_.gradients; }
  [[nodiscard]] std::span<const std::size_t> settled() const { return graph_.settled; }

  /// What `backward` is to do to the parameter of a gradient, or null if it can do nothing.
  [[nodiscard]] Update* update_for(std::size_t gradient) {
    return has_updates_ && is_updatable(graph_, graph_.gradients[gradient]) ? &updates_[gradient] : nullptr;
  }

  /// It changes nothing outside the program, even if it throws.
  void forward(const PendingStep& step, Workspace& workspace) {
    if (!graph_.changes.empty()) require_intact_for_backward(step.inputs);
    memory_.use_arena(workspace.arena_of(memory_.arena_bytes()));
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) memory_.point(graph_.inputs[i], step.inputs.all()[i].data());
    for (std::size_t i = 0; i < graph_.drawn.size(); ++i)
      memory_.point(graph_.drawn[i], step.drawn[i].const_data_ptr());
    for (const auto& [value, link] : links_) set(memory_.held(value), link.applied_to(step.numbers[link.number].value));
    for (Update& update : updates_) update.rule = Update::Rule::none;
    for (const Task& task : std::span{tasks_}.first(forward_tasks_)) task.run(memory_, step.numbers, stack_);
  }

  /// After `forward`.
  [[nodiscard]] at::Tensor output(std::size_t index) {
    return memory_.copy_of(graph_.outputs[index], spare_outputs_[index]);
  }

  /// Makes the step's writes to its inputs, after the outputs have been taken.
  void commit(const PendingStep& step) {
    const c10::NoGradGuard no_grad;
    for (const Effect& change : graph_.changes) step.tensors[change.handle].copy_(memory_.showing(change.view));
  }

  /// Calls `take(input, gradient)` for each gradient, as soon as it is complete.
  void backward(const PendingStep& step, Workspace& workspace, const at::Tensor& seed, const auto& take) {
    memory_.point(graph_.seed, seed.const_data_ptr());
    for (std::size_t i = 0; i < graph_.gradients.size(); ++i) {
      const View& view = graph_.gradients[i].view;
      if (!is_adopted(view)) memory_.hold(view.value, workspace.gradient(i, view, memory_.device_of(view)));
    }
    std::size_t done = forward_tasks_;
    for (const auto& [tasks, index] : completions_) {
      for (; done < tasks; ++done) tasks_[done].run(memory_, step.numbers, stack_);
      const View& view = graph_.gradients[index].view;
      const at::Tensor& held = memory_.held(view.value);
      take(step.tensors[graph_.gradients[index].handle], is_adopted(view) ? view.over(held.storage()) : held);
    }
    for (; done < tasks_.size(); ++done) tasks_[done].run(memory_, step.numbers, stack_);
  }

  /// Lets go of the gradients, and of what LibTorch has allocated for the step.
  void release() noexcept {
    for (const std::size_t region : memory_.adopted()) memory_.drop(region);
    for (const Effect& gradient : graph_.gradients) memory_.drop(memory_.place_of(gradient.view).memory);
  }

 private:
  static std::vector<Stage> stages_of(Graph& graph, bool exact) {
    remove_dead_code(graph);
    hoist_guards(graph);
    Lowering{graph, *chosen_kernels(), exact}.apply();
    remove_dead_code(graph);
    if (!exact) add_updates(graph, *chosen_kernels());
    make_loops(graph);
    return Fusion{graph}.stages();
  }

  Program(Graph& graph, std::vector<Stage> stages, bool exact)
      : graph_{std::move(graph)},
        memory_{graph_, stages},
        updates_(graph_.gradients.size()),
        explanation_{explanation_of(stages, *chosen_kernels())},
        has_updates_{!exact} {
    find_completions(stages);
    tasks_.reserve(stages.size());
    for (Stage& stage : stages) {
      if (stage.head().phase == Phase::forward) forward_tasks_ = tasks_.size() + 1;
      tasks_.emplace_back(std::move(stage), graph_, memory_, *chosen_kernels(), updates_);
    }
    for (const std::size_t region : memory_.adopted()) {
      if (const std::size_t last = memory_.region_of(region).last_stage; last < tasks_.size())
        tasks_[last].last_uses.push_back(region);
    }
    for (std::size_t i = 0; i < graph_.values.size(); ++i) {
      if (const auto& link = graph_.values[i].link; link && memory_.region_of(i).home != Region::Home::unused)
        links_.emplace_back(i, *link);
    }
  }

  void find_completions(std::span<const Stage> stages) {
    std::vector<std::size_t> stages_until_left_alone(graph_.values.size());
    for (std::size_t i = 0; i < stages.size(); ++i) {
      for (const Node& node : stages[i].nodes) {
        for (const View& view : node.reads) stages_until_left_alone[memory_.place_of(view).memory] = i + 1;
        for (const View& view : node.writes) stages_until_left_alone[memory_.place_of(view).memory] = i + 1;
      }
    }
    for (std::size_t i = 0; i < graph_.gradients.size(); ++i) {
      completions_.emplace_back(stages_until_left_alone[memory_.place_of(graph_.gradients[i].view).memory], i);
    }
    std::ranges::sort(completions_);
  }

  /// Inputs may overlap in one step and not in the next.
  void require_intact_for_backward(const Inputs& inputs) const {
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      const Input& input = inputs.all()[i];
      const Region& region = memory_.region_of(graph_.inputs[i]);
      if (region.home != Region::Home::unused && region.last_stage >= forward_tasks_ && input.copy == nullptr &&
          inputs.awaits_write(input.tensor, &input)) {
        refuse("the step overwrites a tensor that backward needs");
      }
    }
  }

  static void set(const at::Tensor& constant, double number) {
    if (constant.is_cpu() && constant.scalar_type() == c10::kFloat) {
      *constant.mutable_data_ptr<float>() = static_cast<float>(number);
    } else {
      constant.fill_(number);
    }
  }

  [[nodiscard]] bool is_adopted(const View& view) const {
    return memory_.region_of(view.value).home == Region::Home::library;
  }

  Graph graph_;  // without its nodes
  Memory memory_;
  std::vector<Update> updates_;
  std::string explanation_;
  bool has_updates_;
  std::vector<Task> tasks_;
  std::size_t forward_tasks_ = 0;
  std::vector<std::pair<std::size_t, std::size_t>> completions_;  // after so many tasks, this gradient
  std::vector<std::pair<std::size_t, Link>> links_;
  std::vector<at::Tensor> spare_outputs_ = std::vector<at::Tensor>(graph_.outputs.size());
  c10::Stack stack_;
};

}  // namespace fulmen::detail::graph
