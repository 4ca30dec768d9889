#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/empty_like.h>

#include <fulmen/capture/recorder.hpp>
#include <fulmen/capture/rehearsal.hpp>

namespace fulmen::detail::capture {

/// One eager step under the recorder, from its batch to its gradients. Until the fit's last check it is the run's real
/// step, so whatever is found out about it, nothing needs to be undone.
class Observation {
 public:
  Recorder recorder;
  LogBuffer logs;
  std::shared_ptr<const void> output;
  std::optional<Rehearsal> rehearsal;     ///< In a check, of the recording that the step should agree with.
  std::optional<std::string> difference;  ///< What the rehearsal found.

  explicit Observation(c10::Device device) : recorder{device} {}

  /// Ends the forward pass. Unless there is an objection, each tensor in `parts` becomes a copy outside the graph.
  void end_forward(const at::Tensor* loss, Parts& parts) {
    recorder.end_pass();
    if (loss == nullptr || loss->numel() != 1 || !loss->requires_grad()) {
      recorder.object("the step returned no loss to differentiate");
      return;
    }
    take_apart(logs, parts);
    leaves_ = leaves_of(*loss);
    if (std::ranges::any_of(leaves_, has_hooks)) recorder.object("a parameter has a hook from register_hook");
    if (std::ranges::any_of(leaves_, [&](const at::Tensor& leaf) { return used_earlier_gradient(leaf); })) {
      recorder.object("the step reads or adds to a parameter's gradient, which is another tensor after each update");
    }
    if (!std::ranges::all_of(parts.tensors, [](const at::Tensor* tensor) { return is_plain(*tensor); })) {
      recorder.object("the step returns a sparse, quantized or otherwise special tensor");
    }
    if (recorder.objection) return;
    loss_ = *loss;
    host_values_ = parts.rest;
    std::vector<at::Tensor> copies;
    for (at::Tensor* tensor : parts.tensors) {
      recorder.trace.outputs.push_back(recorder.read(*tensor));
      *tensor = copies.emplace_back(tensor->detach().clone());
    }
    if (rehearsal) rehearsal->compare_outputs(copies);
  }

  /// Runs backward and adds the gradients to their leaves. Returns the step, which counts only without an objection.
  Step backward(const at::Tensor& seed) {
    if (rehearsal) rehearsal->backward(seed);
    std::vector<at::Tensor> gradients = record_backward(seed);
    Step step = take_step();
    if (rehearsal && !recorder.objection) difference = rehearsal->verdict(step, gradients);
    for (std::size_t i = 0; i < gradients.size(); ++i) accumulate(step.leaves[i], std::move(gradients[i]));
    return step;
  }

  /// Runs backward for nothing but to say how the step differs from another.
  std::optional<std::string> compare_with(const Step& recorded) {
    const std::vector<at::Tensor> gradients = record_backward(loss_.new_ones(loss_.sizes()));
    const Step step = take_step();
    return recorder.objection ? std::nullopt : capture::difference(recorded, step);
  }

 private:
  Step take_step() {
    if (!recorder.objection) classify_blocks();
    return {std::move(recorder.trace), std::move(leaves_), output, std::move(logs), std::move(host_values_)};
  }

  [[nodiscard]] bool used_earlier_gradient(const at::Tensor& leaf) const {
    const auto block = recorder.find(leaf.grad());
    return block && recorder.trace.blocks[*block].origin == Origin::outside;
  }

  std::vector<at::Tensor> record_backward(const at::Tensor& seed) {
    recorder.turn_backward();
    recorder.trace.seed = recorder.trace.blocks.size();
    const at::Tensor own_seed = recorder.input(seed.clone());
    const Interception interception{recorder};
    std::vector<at::Tensor> all = differentiate(std::exchange(loss_, {}), own_seed, leaves_);
    if (recorder.trace.blocks[recorder.trace.seed].written) recorder.object("backward changes the loss's own gradient");
    std::vector<at::Tensor> gradients;
    std::vector<at::Tensor> leaves;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (leaves_[i].use_count() == 1) continue;  // the step made this leaf, and nobody is left to read its gradient
      leaves.push_back(leaves_[i]);
      gradients.push_back(note_gradient(std::move(all[i]), leaves_[i]));
    }
    leaves_ = std::move(leaves);
    recorder.end_pass();
    return gradients;
  }

  /// A gradient is handed out with its block, so it is copied unless it has one to itself.
  at::Tensor note_gradient(at::Tensor gradient, const at::Tensor& leaf) {
    Trace& trace = recorder.trace;
    if (gradient.defined() && !is_plain(gradient)) recorder.object("a gradient is sparse");
    if (!gradient.defined() || recorder.objection) {
      trace.gradients.emplace_back();
      return gradient;
    }
    const auto block = recorder.find(gradient);
    if (!block || *block <= trace.seed || trace.blocks[*block].origin != Origin::computed ||
        trace.blocks[*block].bytes != gradient.nbytes() || is_gradient(*block)) {
      gradient = at::empty_like(leaf).copy_(gradient);
    }
    trace.gradients.emplace_back(View::of(gradient, *recorder.find(gradient)));
    return gradient;
  }

  [[nodiscard]] bool is_gradient(std::size_t block) const {
    return std::ranges::any_of(recorder.trace.gradients,
                               [&](const auto& view) { return view && view->block == block; });
  }

  /// Now that the graph is gone, what is still alive tells the module's state from the step's own tensors.
  void classify_blocks() {
    for (std::size_t i = 0; i < recorder.trace.blocks.size(); ++i) {
      Block& block = recorder.trace.blocks[i];
      const bool alive = !block.storage.expired();
      if (block.origin != Origin::outside) {
        if (alive && !is_gradient(i)) object_to_keeping(i);
      } else if (alive) {
        block.contents.reset();
      } else {
        block.origin = Origin::constant;
        if (!block.contents.defined()) recorder.object("the step makes a tensor of over 1 MiB from the host's memory");
      }
    }
  }

  void object_to_keeping(std::size_t block) {
    std::string what = recorder.trace.blocks[block].origin == Origin::input ? "its batch" : "a new tensor";
    for (const Instruction& instruction : recorder.trace.forward) {
      for (const auto& result : instruction.results) {
        if (result && result->block == block) what = "the result of " + name_of(instruction.op);
      }
    }
    recorder.object(fmt::format("the step keeps {} for later, which a replay would not", what));
  }

  at::Tensor loss_;
  std::vector<at::Tensor> leaves_;
  Signature host_values_;
};

}  // namespace fulmen::detail::capture
