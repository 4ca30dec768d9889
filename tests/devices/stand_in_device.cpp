#include "support/pch.hpp"
// The precompiled header comes first.

#include "classifier.hpp"
#include "support/gpu.hpp"
#include "support/line.hpp"

namespace stand_in_device {

// What only the stand-in can show, and that it notices what it should.

#ifndef FULMEN_NCCL

namespace {

using namespace fulmen;
using namespace device_tests;
using Catch::Matchers::ContainsSubstring;
using support::gpu;

c10::Stream new_stream(int device) {
  return c10::impl::VirtualGuardImpl{c10::kCUDA}.getStreamFromGlobalPool(gpu(device));
}

}  // namespace

TEST_CASE("the stand-in refuses mixed devices and races, and counts waits", "[devices]") {
  const torch::Tensor first = torch::ones({3}, gpu(0));
  CHECK_THROWS_WITH(first + torch::ones({3}, gpu(1)), ContainsSubstring("same device"));
  CHECK_THROWS_WITH(first + torch::ones({3}), ContainsSubstring("same device"));
  CHECK(reinterpret_cast<std::uintptr_t>(first.const_data_ptr()) >> 57 != 0);  // beyond any address space

  support::Waits waits;
  CHECK(first.sum().item<float>() == 3);
  CHECK(torch::ones({3}).to(gpu(0), /*non_blocking=*/true).nonzero().cpu().numel() == 3);
  CHECK(waits.take() ==
        support::Lines{"aten::_local_scalar_dense", "a copy to the device", "aten::nonzero", "a copy to the host"});

  torch::Tensor late = first + 1;
  const c10::Stream usual = fulmen::detail::current_stream(gpu(0));
  const c10::StreamGuard aside{new_stream(0)};
  CHECK_THROWS_WITH(late * 2, ContainsSubstring("two streams race"));
  fulmen::detail::order_streams(usual, aside.current_stream());
  stand_in::take_counts();
  const torch::Tensor twice = late * 2;
  late.reset();
  CHECK(stand_in::take_counts().early_frees == 1);
}

TEST_CASE("a batch is copied from pinned memory while the step before it computes", "[devices]") {
  Classifier model;
  model.to(gpu(0));
  Trainer<Cuda> trainer;
  auto run = trainer.start(model);
  run.step(rows(4));
  stand_in::take_counts();
  for (int step = 0; step < 10; ++step) run.step(rows(4));
  const stand_in::Counts counts = stand_in::take_counts();
  CHECK(counts.overlapping_uploads == 20);
  CHECK(counts.early_frees == 0);
  CHECK(counts.waits.empty());
}

TEST_CASE("a run with a stream launches nothing on the caller's, and its loaders pin for its GPU", "[devices]") {
  const c10::Stream stream = new_stream(1);
  const auto [inputs, labels] = rows(16);
  std::vector<Batch> samples;
  samples.reserve(16);
  for (int row = 0; row < 16; ++row) samples.emplace_back(inputs[row], labels[row]);
  Classifier model;
  stand_in::take_counts();
  Trainer<Cuda>{{.max_epochs = 1}, Cuda{{.stream = stream}}}.fit(
      model, DataLoader{samples, {.batch_size = 4, .num_workers = 2, .pin_memory = true}}, loader(8));
  const stand_in::Counts counts = stand_in::take_counts();
  CHECK(counts.launches_by_lane.at(stand_in::lane_of(stream)) > 100);
  for (const int device : {0, 1})
    CHECK(counts.launches_by_lane.at(stand_in::lane_of(stand_in::current_stream(gpu(device)))) == 0);
  CHECK(counts.pins[0] == 0);
  CHECK(counts.pins[1] >= 8);
}

TEST_CASE("clipping launches as many kernels for many parameters as for few", "[devices]") {
  const auto algorithm = GENERATE(ClipAlgorithm::norm, ClipAlgorithm::value);
  const auto launches_for = [&](std::size_t count) {
    std::vector<torch::Tensor> parameters(count);
    for (torch::Tensor& parameter : parameters)
      (parameter = torch::ones({4}, gpu(0))).mutable_grad() = torch::ones({4}, gpu(0));
    stand_in::take_counts();
    clip_gradients(parameters, {.algorithm = algorithm, .limit = 0.5});
    const int launches = stand_in::take_counts().launches;
    const double expected = algorithm == ClipAlgorithm::value ? 0.5 : 0.25 / std::sqrt(count);
    CHECK_THAT(parameters.back().grad()[0].item<double>(), Catch::Matchers::WithinRel(expected, 1e-5));
    return launches;
  };
  CHECK(launches_for(40) == launches_for(2));
}

TEST_CASE("an ulp of noise in backward does not end replay under autocast", "[devices]") {
  const fulmen::detail::ScopedValue noisy{stand_in::products_jitter, true};
  Classifier model;
  Trainer<Cuda, Captured, Bf16Mixed> trainer{{.max_epochs = 1}};
  trainer.fit(model, loader(160));
  const CompiledStats& stats = trainer.accelerator().strategy().stats();
  CHECK(stats.fallback.value_or("").empty());
  CHECK(stats.replayed >= 25);
}

#endif

}  // namespace stand_in_device
