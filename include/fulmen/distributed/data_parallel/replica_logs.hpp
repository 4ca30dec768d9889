#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <fulmen/module.hpp>

// What replicas log during a step reaches the run afterwards, as if one module had logged it for the whole batch.

namespace fulmen::detail {

/// Sends a module's `log` calls to a buffer on demand, without searching its submodules each time.
class LogSwitch {
 public:
  explicit LogSwitch(torch::nn::Module& root) : submodules_{root.modules(/*include_self=*/false)} {
    add(root);
    for (const auto& nested : submodules_) add(*nested);
  }

  template <class Function>
  void diverted(LogBuffer& buffer, Function function) {
    divert(&buffer);
    try {
      function();
    } catch (...) {
      divert(nullptr);
      throw;
    }
    divert(nullptr);
  }

 private:
  void add(torch::nn::Module& module) {
    if (auto* own = module.as<Module>()) loans_.push_back(&Inside::loan(*own));
  }
  void divert(LogBuffer* buffer) {
    for (Loan* loan : loans_) loan->buffer = buffer;
  }

  std::vector<std::shared_ptr<torch::nn::Module>> submodules_;
  std::vector<Loan*> loans_;
};

/// The mean of a vector's elements under these weights, which keeps its gradient.
inline at::Tensor weighted_mean(const at::Tensor& values, std::span<const double> weights) {
  double total = 0;
  for (const double weight : weights) total += weight;
  at::Tensor mean;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const at::Tensor term = values[static_cast<std::int64_t>(i)] * (weights[i] / total);
    mean = i == 0 ? term : mean + term;
  }
  return mean;
}

inline at::Tensor reduce_logged(const at::Tensor& values, std::span<const double> weights, Reduction reduction) {
  if (reduction == Reduction::mean) return weighted_mean(values, weights);
  if (reduction == Reduction::sum) return values.sum();
  return reduction == Reduction::min ? values.min() : values.max();
}

/// Calls of one name as one. Each has a `batch_size`.
inline LogCall join_calls(const std::vector<LogCall>& calls, c10::Device device) {
  LogCall joined = calls.front();
  if (std::ranges::all_of(calls, [](const LogCall& call) { return Inside::parts(call.value).formula != nullptr; })) {
    Metric all;
    for (const LogCall& call : calls) all += Inside::parts(call.value).metric();
    joined.value = all;
    return joined;
  }
  std::vector<at::Tensor> values;
  std::vector<double> weights;
  std::int64_t rows = 0;
  for (const LogCall& call : calls) {
    const std::int64_t size = *call.options.batch_size;
    const Scalar& logged = Inside::parts(call.value);
    if (!logged.is_single() || size < 0) return call;  // for the run to explain the mistake
    if (size == 0 && joined.options.reduce_fx == Reduction::mean) continue;
    const at::Tensor value = logged.tensor ? logged.tensor->detach() : at::scalar_tensor(logged.number, at::kDouble);
    values.push_back(value.reshape({}).to(device, at::kDouble));
    weights.push_back(static_cast<double>(size));
    rows += size;
  }
  joined.options.batch_size = rows;
  if (!values.empty()) joined.value = reduce_logged(at::stack(values), weights, joined.options.reduce_fx);
  return joined;
}

/// Empties the buffers into the run. Each replica's n-th call of a name joins the others' n-th.
inline void merge_logs(RunContext& run, std::span<LogBuffer> buffers, std::span<const std::int64_t> rows) {
  for (const LogBuffer& leader : buffers) {
    while (!leader.empty()) {
      const std::string name = leader.front().name;
      std::vector<LogCall> calls;
      for (std::size_t i = 0; i < buffers.size(); ++i) {
        const auto found = std::ranges::find(buffers[i], name, &LogCall::name);
        if (found == buffers[i].end()) continue;
        if (!found->options.batch_size) found->options.batch_size = rows[i];
        calls.push_back(std::move(*found));
        buffers[i].erase(found);
      }
      const LogCall joined = join_calls(calls, run.device());
      run.log(name, joined.value, joined.options);
    }
  }
}

}  // namespace fulmen::detail
