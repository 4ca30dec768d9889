#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <fulmen/policies/distributed/data_parallel/gathering.hpp>

namespace fulmen::detail {

namespace {

at::Tensor reduce_logged(const at::Tensor& values, std::span<const double> weights, Reduction reduction) {
  if (reduction == Reduction::mean) return weighted_mean(values, weights);
  if (reduction == Reduction::sum) return values.sum();
  return reduction == Reduction::min ? values.min() : values.max();
}

/// Calls of one name as one. Each has a `batch_size`.
LogCall join_calls(const std::vector<LogCall>& calls, c10::Device device) {
  LogCall joined = calls.front();
  if (std::ranges::all_of(calls, [](const LogCall& call) { return call.value.is_metric(); })) {
    Metric all;
    for (const LogCall& call : calls) all += call.value.metric();
    joined.value = all;
    return joined;
  }
  std::vector<at::Tensor> values;
  std::vector<double> weights;
  std::int64_t rows = 0;
  for (const LogCall& call : calls) {
    const std::int64_t size = *call.options.batch_size;
    const at::Tensor* logged = call.value.tensor();
    if (!is_single(call.value) || size < 0 || (logged != nullptr && logged->is_complex()))
      return call;  // for the run to explain the mistake
    if (size == 0 && joined.options.reduce_fx == Reduction::mean) continue;
    const at::Tensor value = logged != nullptr ? logged->detach() : at::scalar_tensor(call.value.item(), at::kDouble);
    values.push_back(value.reshape({}).to(device, at::kDouble));
    weights.push_back(static_cast<double>(size));
    rows += size;
  }
  joined.options.batch_size = rows;
  if (!values.empty()) joined.value = reduce_logged(at::stack(values), weights, joined.options.reduce_fx);
  return joined;
}

}  // namespace

at::Tensor weighted_mean(const at::Tensor& values, std::span<const double> weights) {
  double total = 0;
  for (const double weight : weights) total += weight;
  at::Tensor mean;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const at::Tensor term = values.select(0, static_cast<std::int64_t>(i)).mul(weights[i] / total);
    mean = i == 0 ? term : mean.add(term);
  }
  return mean;
}

void merge_logs(RunContext& run, std::span<LogBuffer> buffers, std::span<const std::int64_t> rows) {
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
