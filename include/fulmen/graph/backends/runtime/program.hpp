#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <ATen/EmptyTensor.h>

#include <fulmen/graph/backends/cpu/task.hpp>
#include <fulmen/graph/backends/libtorch/backend.hpp>
#include <fulmen/graph/backends/libtorch/task.hpp>
#include <fulmen/graph/backends/runtime/explanation.hpp>
#include <fulmen/graph/ir/verify.hpp>
#include <fulmen/graph/passes/dead_code.hpp>
#include <fulmen/graph/passes/decompose.hpp>
#include <fulmen/graph/passes/hoist.hpp>
#include <fulmen/graph/passes/join_products.hpp>
#include <fulmen/graph/passes/updates.hpp>
#include <fulmen/graph/trace/step.hpp>

namespace fulmen::detail::graph {

/// A graph after all passes, as tasks for the CPU's kernels and for LibTorch's.
class Program {
 public:
  /// With `exact` it gives LibTorch's bits. `kept` is what earlier segments have left.
  Program(Graph graph, bool exact, std::span<const Kept> kept)
      : Program{graph, plan_for(graph, exact ? target_of<libtorch::LibTorch> : target_of<cpu::Cpu>, kept)} {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  [[nodiscard]] const Explanation& explanation() const { return explanation_; }
  [[nodiscard]] std::span<const Gradient> gradients() const { return graph_.gradients; }
  [[nodiscard]] std::span<const std::size_t> settled() const { return graph_.settled; }
  /// The inputs whose contents autograd has kept for backward.
  [[nodiscard]] std::span<const std::size_t> saved_inputs() const { return saved_inputs_; }

  /// What `backward` is to do with a gradient, or null if it can do nothing.
  [[nodiscard]] Update* update_for(std::size_t gradient) {
    return has_update_[gradient] ? &updates_[gradient] : nullptr;
  }

  /// It changes nothing outside the program and the step's kept values, even if it throws.
  void forward(PendingStep& step, Workspace& workspace) {
    const QuietFloats quiet;
    if (late_.refresh() || !is_prepared_) prepare();
    memory_.place_in(workspace.arena, workspace.kept_by(step.segments));
    for (const std::size_t value : outside_) bind(value, step);
    for (Update& update : updates_) update.rule = Update::Rule::none;
    run(0, forward_tasks_, step);
    for (std::size_t i = 0; i < graph_.kept.size(); ++i) {
      const std::size_t value = graph_.kept[i].value;
      step.kept.push_back({memory_.address_of(value), memory_.bytes_of(value), memory_.held(value),
                           kept_layouts_[i] ? &*kept_layouts_[i] : nullptr});
    }
    step.kept_layouts = c10::hash_combine(step.kept_layouts, hash_of_layouts_);
  }

  /// A tensor of its own with what an output shows, after `forward`.
  [[nodiscard]] at::Tensor output(std::size_t index) {
    constexpr Index largest_spare = Index{1} << 20U;
    const View& view = graph_.outputs[index];
    Output& output = outputs_[index];
    if (!output.is_row || output.bytes > largest_spare) {
      const at::Tensor shown = memory_.tensor_for(view);
      memory_.refresh(view.value);
      return shown.clone();
    }
    if (!is_spare(output.spare, view) || output.spare.storage_offset() != 0)
      output.spare = at::detail::empty_strided_cpu(view.sizes.values(), view.strides.values(), view.type);
    std::copy_n(output.place.in(memory_.addresses()), output.bytes,
                static_cast<std::byte*>(output.spare.mutable_data_ptr()));
    set_flag(output.spare, false);
    return output.spare;
  }

  /// Calls `take(tensor, gradient)` for each gradient, as soon as it is complete.
  void backward(const PendingStep& step, Workspace& workspace, const at::Tensor& seed, const auto& take) {
    const QuietFloats quiet;
    if (seed_ != none) memory_.point(seed_, seed.const_data_ptr());
    for (std::size_t i = 0; i < graph_.gradients.size(); ++i) {
      const View& view = graph_.gradients[i].view;
      if (!is_adopted(view)) memory_.hold(view.value, workspace.gradient(i, view, memory_.device_of(view.value)));
    }
    std::size_t done = forward_tasks_;
    for (const auto& [tasks, index] : completions_) {
      run(done, tasks, step);
      done = std::max(done, tasks);
      const View& view = graph_.gradients[index].view;
      const at::Tensor& held = memory_.held(view.value);
      take(step.tensors[graph_.gradients[index].handle], is_adopted(view) ? view.over(held.storage()) : held);
    }
    run(done, tasks_.size(), step);
  }

  /// Lets go of the gradients, and of what LibTorch has allocated for the step.
  void release() noexcept {
    for (const std::size_t region : memory_.adopted()) memory_.drop(region);
    for (const Gradient& gradient : graph_.gradients) memory_.drop(gradient.view.value);
    for (const std::size_t value : held_for_step_) memory_.drop(value);
  }

 private:
  /// Either `kernels` or `call` is set.
  struct Task {
    std::unique_ptr<cpu::Task> kernels{};
    std::unique_ptr<libtorch::Task> call{};
    std::vector<std::size_t> last_uses{};  // the adopted regions that nothing needs after it
  };
  struct Output {
    Place place;
    Index bytes = 0;
    bool is_row = false;
    at::Tensor spare;  // it may serve again
  };

  struct Plan {
    std::vector<std::optional<Rearrangement>> kept_layouts;
    std::vector<cpu::Group> groups{};
  };

  static Plan plan_for(Graph& graph, const Target& target, std::span<const Kept> kept) {
    remove_dead_code(graph);
    hoist_assertions(graph);
    Decomposition decomposition{graph, target};
    for (std::size_t i = 0, count = graph.values.size(); i < count; ++i) {
      if (graph.values[i].role != Value::Role::kept) continue;
      if (const Rearrangement* layout = kept[graph.values[i].index].layout) decomposition.assume(i, *layout);
    }
    Plan plan{decomposition.apply()};
    remove_dead_code(graph);
    join_products(graph, target);
    remove_dead_code(graph);
    hoist_small_work(graph);
    add_updates(graph, target);
    verify(graph);
    plan.groups = cpu::Fusion{graph}.groups();
    return plan;
  }

  Program(Graph& graph, Plan plan)
      : graph_{std::move(graph)},
        kept_layouts_{std::move(plan.kept_layouts)},
        memory_{graph_, plan.groups, late_},
        updates_(graph_.gradients.size()),
        has_update_(graph_.gradients.size()),
        outputs_(graph_.outputs.size()),
        explanation_{explanation_of(plan.groups)} {
    for (const auto& layout : kept_layouts_) {
      const auto text = [](const View& view) { return text_of(view.sizes) + text_of(view.strides); };
      hash_of_layouts_ = c10::get_hash(hash_of_layouts_, layout ? text(layout->usual) + text(layout->actual) : "");
    }
    find_completions(plan.groups);
    for (cpu::Group& group : plan.groups) add_task(group);
    for (const std::size_t region : memory_.adopted()) {
      const Region& plan = memory_.plan_of(region);
      if (plan.last_group < tasks_.size()) tasks_[plan.last_group].last_uses.push_back(region);
    }
    for (std::size_t i = 0; i < graph_.values.size(); ++i) note_value(i);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const View& view = graph_.outputs[i];
      memory_.locate(outputs_[i].place, view, late_);
      late_.bind(outputs_[i].bytes, view.numel() * view.item_bytes());
      outputs_[i].is_row =
          memory_.device_of(view.value).is_cpu() && view.is_contiguous() && !view.is_conjugate && !view.is_negative;
    }
  }

  void add_task(cpu::Group& group) {
    if (group.head().phase == Phase::forward) forward_tasks_ = tasks_.size() + 1;
    for (const Node& node : group.nodes) {
      if (node.primitive == Primitive::update) has_update_[node.gradient] = true;
    }
    const std::size_t late_before = late_.count();
    if (group.head().primitive != Primitive::call) {
      tasks_.push_back({.kernels = std::make_unique<cpu::Task>(group, cpu::TaskContext{memory_, late_, updates_})});
    } else {
      for (const View& view : group.head().reads) watch(view);
      tasks_.push_back({.call = std::make_unique<libtorch::Task>(std::move(group.nodes.front()), graph_, memory_)});
    }
    if (late_.count() > late_before) late_tasks_.push_back(tasks_.size() - 1);
  }

  /// Binds a view's sizes to a dummy, so that `LateSizes` reports when they change.
  void watch(const View& view) {
    for (const Sizes& sizes : {view.sizes, view.strides, Sizes{view.offset}}) {
      for (const Size& size : sizes) late_.bind(watched_, size);
    }
  }

  void note_value(std::size_t i) {
    const Value& value = graph_.values[i];
    if (value.role == Value::Role::live_input && value.is_saved) saved_inputs_.push_back(value.index);
    if (memory_.plan_of(i).home != Region::Home::outside || memory_.region_of(i) != i) return;
    if (value.role == Value::Role::seed) {
      seed_ = i;
    } else if (value.role != Value::Role::constant || value.link || value.count) {
      outside_.push_back(i);
    }
    if (value.role == Value::Role::kept) held_for_step_.push_back(i);
  }

  /// Finds after how many tasks each gradient is no longer used, and so can be handed out.
  void find_completions(std::span<const cpu::Group> groups) {
    std::vector<std::size_t> groups_until_left_alone(graph_.values.size());
    for (std::size_t i = 0; i < groups.size(); ++i) {
      for (const Node& node : groups[i].nodes) {
        for (const View& view : node.reads) groups_until_left_alone[memory_.region_of(view.value)] = i + 1;
        for (const View& view : node.writes) groups_until_left_alone[memory_.region_of(view.value)] = i + 1;
      }
    }
    for (std::size_t i = 0; i < graph_.gradients.size(); ++i)
      completions_.emplace_back(groups_until_left_alone[memory_.region_of(graph_.gradients[i].view.value)], i);
    std::ranges::sort(completions_);
  }

  void prepare() {
    is_prepared_ = false;  // in case there is no memory for it
    memory_.prepare();
    for (const std::size_t index : late_tasks_)
      tasks_[index].kernels ? tasks_[index].kernels->prepare() : tasks_[index].call->prepare();
    is_prepared_ = true;
  }

  /// Points a value that the program does not compute at what it is in this step.
  void bind(std::size_t i, const PendingStep& step) {
    const Value& value = graph_.values[i];
    if (value.role == Value::Role::input) {
      memory_.point(i, step.inputs.all()[value.index].data());
    } else if (value.role == Value::Role::live_input) {
      memory_.point(i, step.inputs.all()[value.index].live_data());
    } else if (value.role == Value::Role::drawn) {
      memory_.point(i, step.drawn[value.index].const_data_ptr());
    } else if (value.role == Value::Role::kept) {
      const Kept& kept = step.kept[value.index];
      value.is_data_dependent ? memory_.hold(i, kept.tensor) : memory_.point(i, kept.data);
    } else {
      set(i, value.link ? value.link->applied_to(step.numbers[value.link->number].value)
                        : static_cast<double>(value.count->value()));
    }
  }

  void set(std::size_t constant, double number) {
    const at::Tensor& held = memory_.held(constant);
    if (held.is_cpu() && held.scalar_type() == c10::kFloat) {
      *reinterpret_cast<float*>(memory_.address_of(constant)) = static_cast<float>(number);
    } else if (held.is_cpu() && held.scalar_type() == c10::kDouble) {
      *reinterpret_cast<double*>(memory_.address_of(constant)) = number;
    } else {
      held.fill_(number);
    }
  }

  void run(std::size_t first, std::size_t end, const PendingStep& step) {
    for (; first < end; ++first) {
      const Task& task = tasks_[first];
      task.kernels ? task.kernels->run(memory_.addresses()) : task.call->run(memory_, step.numbers, stack_);
      for (const std::size_t region : task.last_uses) memory_.drop(region);
    }
  }

  [[nodiscard]] bool is_adopted(const View& view) const {
    return memory_.plan_of(view.value).home == Region::Home::library;
  }

  Graph graph_;  // without its nodes
  std::vector<std::optional<Rearrangement>> kept_layouts_;
  std::size_t hash_of_layouts_ = 0;
  LateSizes late_;
  Memory memory_;
  std::vector<Update> updates_;  // these two by gradient
  std::vector<bool> has_update_;
  std::vector<Output> outputs_;
  Explanation explanation_;
  std::vector<Task> tasks_;
  std::size_t forward_tasks_ = 0;
  std::vector<std::size_t> late_tasks_;
  Index watched_ = 0;
  bool is_prepared_ = true;
  std::vector<std::pair<std::size_t, std::size_t>> completions_;  // after so many tasks, this gradient
  std::vector<std::size_t> outside_;                              // the values that each step binds anew
  std::vector<std::size_t> held_for_step_;
  std::vector<std::size_t> saved_inputs_;
  std::size_t seed_ = none;
  c10::Stack stack_;
};

}  // namespace fulmen::detail::graph
