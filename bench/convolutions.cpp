// A convolution and both its gradients, on one thread. oneDNN has its primitives made once, and its data in whichever
// layouts it likes best. fulmen's time includes rearranging the weights, and a loss.

#include <array>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>
#include <dnnl.hpp>
#include <torch/torch.h>

#include <fulmen/graph/engine.hpp>

#include "support/run.hpp"
#include "support/timing.hpp"

namespace {

using torch::Tensor;
using Integers = std::vector<std::int64_t>;

class OneDnn {
 public:
  OneDnn(const Tensor& images, const Tensor& filters, const Tensor& result, const Integers& stride,
         const Integers& padding) {
    const auto any = [](const Tensor& like) {
      return dnnl::memory::desc{like.sizes().vec(), dnnl::memory::data_type::f32, dnnl::memory::format_tag::any};
    };
    const auto [x, w, y] = std::array{any(images), any(filters), any(result)};
    constexpr auto direct = dnnl::algorithm::convolution_direct;
    const dnnl::convolution_forward::primitive_desc forward{
        engine_, dnnl::prop_kind::forward_training, direct, x, w, y, stride, padding, padding};
    add<dnnl::convolution_forward>(forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
    add<dnnl::convolution_backward_data>({engine_, direct, x, w, y, stride, padding, padding, forward},
                                         {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST});
    add<dnnl::convolution_backward_weights>({engine_, direct, x, w, y, stride, padding, padding, forward},
                                            {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST});
  }

  void run() {
    for (const auto& [primitive, arguments] : passes_) primitive.execute(stream_, arguments);
    stream_.wait();
  }

 private:
  template <class Primitive>
  void add(const typename Primitive::primitive_desc& description, const std::array<int, 3>& roles) {
    auto& arguments = passes_.emplace_back(Primitive{description}, Arguments{}).second;
    for (const int role : roles) {
      const dnnl::memory::desc layout = description.query_md(dnnl::query::exec_arg_md, role);
      const Tensor& room = rooms_.emplace_back(torch::randn(static_cast<std::int64_t>(layout.get_size() / 4)));
      arguments[role] = dnnl::memory{layout, engine_, room.data_ptr()};
    }
  }

  using Arguments = std::unordered_map<int, dnnl::memory>;

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<Tensor> rooms_;
  std::vector<std::pair<dnnl::primitive, Arguments>> passes_;
};

void layer(benchmark::State& state, const Integers& image_sizes, const Integers& filter_sizes, std::int64_t step,
           std::int64_t margin) {
  const std::size_t dims = image_sizes.size() - 2;
  const Integers stride(dims, step);
  const Integers padding(dims, margin);
  const Tensor images = torch::randn(image_sizes).movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_();
  const Tensor filters = torch::randn(filter_sizes).requires_grad_();
  const auto convolved = [&] {
    return torch::convolution(images, filters, {}, stride, padding, Integers(dims, 1), false, Integers(dims, 0), 1);
  };
  fulmen::detail::graph::Engine engine{{}};
  const auto own = [&] {
    images.mutable_grad().reset();
    filters.mutable_grad().reset();
    engine.wants({});
    Tensor loss = engine.follow([&] { return convolved().square().sum(); });
    engine.forward({}, &loss);
    engine.backward(torch::ones({}));
  };
  const Tensor result = convolved();
  OneDnn rival{images, filters, result, stride, padding};
  const auto flops = static_cast<double>(6 * result.numel() * filters[0].numel());
  std::vector<double> rates;
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    const double seconds = bench::cpu_seconds(own);
    rates.push_back(flops / seconds / 1e9);
    ratios.push_back(bench::cpu_seconds([&] { rival.run(); }) / seconds);
  }
  state.counters["GFLOP/s"] = bench::median(rates);
  state.counters["oneDNN/fulmen"] = bench::median(ratios);
}

BENCHMARK_CAPTURE(layer, board, {32, 64, 9, 9}, {64, 64, 3, 3}, 1, 1)->Iterations(31);
BENCHMARK_CAPTURE(layer, wide, {8, 256, 14, 14}, {256, 256, 3, 3}, 1, 1)->Iterations(11);
BENCHMARK_CAPTURE(layer, strided, {32, 32, 20, 20}, {64, 32, 4, 4}, 2, 0)->Iterations(31);
BENCHMARK_CAPTURE(layer, narrow, {8, 32, 32, 32}, {16, 32, 3, 3}, 1, 1)->Iterations(31);
BENCHMARK_CAPTURE(layer, sound, {4, 16, 2048}, {16, 16, 3}, 1, 1)->Iterations(31);
BENCHMARK_CAPTURE(layer, volume, {2, 16, 16, 16, 16}, {32, 16, 3, 3, 3}, 1, 1)->Iterations(31);

}  // namespace

int main(int argc, char** argv) { return bench::run_on_one_thread(argc, argv); }
