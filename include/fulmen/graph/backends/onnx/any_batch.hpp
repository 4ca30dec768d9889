#pragma once

// Drafts of one function for several batch sizes show where the batch's size goes.

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include <ATen/ops/arange.h>

#include <fulmen/graph/backends/onnx/translation.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/differences.hpp>

namespace fulmen::detail::graph::onnx {

/// Two give a line, and the others check it.
inline constexpr std::array<Index, 3> first_rows{3, 7, 13};
/// These show a limit on the rows, as of a slice, and are tried for as long as that is cheap.
inline constexpr std::array<Index, 4> further_rows{58, 226, 1018, 4094};
inline constexpr Index cheap_bytes = Index{16} << 20U;

struct Trial : Draft {
  Index rows;
};
using Trials = std::vector<Trial>;

[[noreturn]] inline void refuse_batch_dependence(std::string_view origin) {
  refuse(
      "{} depends on the batch's size in a way that ONNX cannot follow, or on something that changes from call to call",
      origin);
}

inline void require_same_operators(const Draft& first, const Draft& other) {
  const auto [own, others] = std::ranges::mismatch(first.operators, other.operators);
  if (own != first.operators.end()) refuse_batch_dependence(own->origin);
  if (others != other.operators.end()) refuse_batch_dependence(others->origin);
  if (first.constants.size() != other.constants.size()) refuse_batch_dependence("the function");
}

inline void generalize_ports(Trials& trials, std::vector<Draft::Port> Draft::* ports) {
  for (std::size_t i = 0; i < (trials[0].*ports).size(); ++i) {
    Integers& sizes = (trials[0].*ports)[i].sizes;
    for (std::size_t d = 0; d < sizes.size(); ++d) {
      const auto seen = [&](const Trial& trial) { return (trial.*ports).at(i).sizes.at(d); };
      if (std::ranges::count(trials, sizes[d], seen) == std::ssize(trials)) continue;
      sizes[d] = std::ranges::equal(trials, trials, {}, seen, &Trial::rows) ? Draft::batch : Draft::unknown;
    }
  }
}

/// Makes a constant that differs among the trials follow from the size of the first input.
inline void generalize_constant(const Trials& trials, std::size_t index, Draft& result) {
  const Draft::Constant& first = trials[0].constants[index];
  Tensors seen;
  for (const Trial& trial : trials) {
    const at::Tensor& own = seen.emplace_back(trial.constants[index].contents);
    if (own.sizes() != first.contents.sizes() || own.dtype() != first.contents.dtype())
      refuse_batch_dependence(first.origin);
  }
  if (std::ranges::all_of(seen, [&](const at::Tensor& own) { return own.is_same(first.contents); })) {
    result.constants.push_back(first);
    return;
  }
  const at::Tensor slope =
      (seen[1].to(at::kLong) - seen[0].to(at::kLong)).div(trials[1].rows - trials[0].rows, "trunc");
  const at::Tensor base = seen[0].to(at::kLong) - (slope * trials[0].rows);
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (!(base + (slope * trials[i].rows)).to(at::kDouble).equal(seen[i].to(at::kDouble)))
      refuse_batch_dependence(first.origin);
  }

  const auto reshapes = [&](const Draft::Operator& each) {
    return each.type == "Reshape" && each.inputs[1] == first.id;
  };
  if (slope.count_nonzero().item<Index>() == 1 && seen[0].min().item<double>() > 0 &&
      std::ranges::any_of(trials[0].operators, reshapes)) {
    result.constants.push_back({first.id, seen[0].masked_fill(slope.ne(0), -1), first.origin});
    return;
  }
  result.origin = first.origin;
  const Wire input{
      &result, std::ranges::find_if(result.inputs, [](const Draft::Port& port) { return !port.sizes.empty(); })->id};
  const Wire rows = input.then("Shape", {}, {{"end", Index{1}}}).typed(c10::kLong).then("Squeeze");
  static_cast<void>(((rows * result.constant(slope)) + result.constant(base)).cast(first.contents.scalar_type()));
  result.operators.back().outputs = {first.id};
}

/// Constants that are as in the first trial become that one's.
inline void add_trial(Trials& trials, const Forward& forward, const Tensors& examples, Index rows) {
  Tensors inputs;
  for (const at::Tensor& example : examples) {
    const at::Tensor picks = at::arange(rows, at::TensorOptions{example.device()});
    inputs.push_back(example.dim() == 0 ? example.clone()
                                        : example.index_select(0, picks % example.size(0)).contiguous());
  }
  Trial& trial = trials.emplace_back(Trial{draft_of(forward, inputs), rows});
  require_same_operators(trials[0], trial);
  for (std::size_t i = 0; i < trial.constants.size(); ++i) {
    const at::Tensor& first = trials[0].constants[i].contents;
    if (same_tensor(trial.constants[i].contents, first)) trial.constants[i].contents = first;
  }
}

inline Trials trials_of(const Forward& forward, const Tensors& examples) {
  Trials trials;
  for (const Index rows : first_rows) {
    try {
      add_trial(trials, forward, examples, rows);
    } catch (const c10::Error& error) {
      refuse("the first dimension of each input must be a batch of any size, but with {} rows LibTorch says: {}", rows,
             error.msg());
    }
  }
  try {
    for (const Index rows : further_rows) {
      if (trials.back().computed_bytes <= cheap_bytes) add_trial(trials, forward, examples, rows);
    }
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the function itself takes no such batch
  }
  const Index example_rows = batch_size(examples).value();
  if (example_rows > trials.back().rows) add_trial(trials, forward, examples, example_rows);
  return trials;
}

/// The draft for any size of the inputs' first dimension.
inline Draft draft_for_any_batch(const Forward& forward, const Tensors& examples) {
  Trials trials = trials_of(forward, examples);
  generalize_ports(trials, &Draft::inputs);
  generalize_ports(trials, &Draft::outputs);
  Draft result{.inputs = trials[0].inputs, .outputs = trials[0].outputs, .wires = trials[0].wires};
  for (std::size_t i = 0; i < trials[0].constants.size(); ++i) generalize_constant(trials, i, result);
  result.operators.insert(result.operators.end(), trials[0].operators.begin(), trials[0].operators.end());
  return result;
}

}  // namespace fulmen::detail::graph::onnx
