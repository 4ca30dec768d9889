#include "support/pch.hpp"
// The precompiled header comes first.

#include <csignal>
#include <thread>

#include <torch/csrc/distributed/c10d/FileStore.hpp>

#include "classifier.hpp"
#include "support/gpu.hpp"
#include "support/line.hpp"
#include "support/ranks.hpp"

namespace several_device {

namespace {

using namespace fulmen;
using namespace device_tests;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using support::difference;
using support::gpu;

}  // namespace

TEST_CASE("DataParallel on two GPUs trains as one does, and resumes exactly", "[devices]") {
  support::need_gpus(2);
  const support::TempDir folder;
  const c10::Stream stream = c10::impl::VirtualGuardImpl{c10::kCUDA}.getStreamFromGlobalPool(gpu(0));
  const auto fit = [&](Classifier& model, int devices, int epochs, const RunOptions& options = {}) {
    Trainer<Cuda, DataParallel> trainer{{.max_epochs = epochs}, Cuda{{.devices = devices, .stream = stream}}};
    auto run = trainer.start(model, options);
    run.fit(loader(24), loader(8));
    run.save_checkpoint(folder / fmt::format("{}.ckpt", epochs));
    run.finish();
  };
  Classifier on_one;
  fit(on_one, 1, 2);
  Classifier on_two;
  fit(on_two, 2, 2);
  CHECK(difference(on_one, on_two) < 1e-5);

  Classifier whole{{.dropout = 0.3}};
  fit(whole, 2, 2);
  Classifier first{{.dropout = 0.3}};
  fit(first, 2, 1);
  Classifier resumed{{.dropout = 0.3}};
  fit(resumed, 2, 2, {.ckpt_path = folder / "1.ckpt"});
  CHECK(difference(resumed, whole) == 0);
}

TEST_CASE("Ddp on GPUs trains as on CPUs, and under Nccl no step waits", "[devices]") {
  support::need_gpus(2);
  if (support::passed_on({2})) return;
  const TrainerOptions options{
      .accumulate_grad_batches = 2, .gradient_clip_val = 0.3, .max_epochs = 2, .track_grad_norm = 2};
  const Traits traits{.has_norm = true, .overflows_every = 3};
  const Fp16Mixed precision{{.init_scale = 256}};
  const Gloo gloo;
  const c10::Device own = gpu(gloo.rank());
  const auto through_hosts = [&](Classifier& model, const AutoDevice& device) {
    Trainer<AutoDevice, Ddp<>, Fp16Mixed>{options, device, Ddp{gloo}, precision}.fit(model, loader(64), loader(8));
  };
  Classifier on_cpus{traits};
  through_hosts(on_cpus, AutoDevice{Cpu{}});
  Classifier under_gloo{traits};
  through_hosts(under_gloo, AutoDevice{Cuda{}});
  CHECK(difference(under_gloo, on_cpus) < 0.01);

  Classifier model{traits};
  model.in_step = [&] { CHECK(support::current_gpu() == own); };
  support::WaitsInSteps waits;
  auto trainer =
      Trainer<Cuda, Ddp<support::Nccl>, Fp16Mixed>{options, {}, Ddp<support::Nccl>{{.bucket_cap_mb = 1e-4}}, precision}
          .with(std::ref(waits));
  trainer.fit(model, loader(64, own), loader(8));
  CHECK_THAT(waits.found, Catch::Matchers::IsEmpty());
  CHECK(difference(model, under_gloo) == 0);
  Classifier sharded{traits};
  TrainerOptions without_norms = options;
  without_norms.track_grad_norm.reset();
  Trainer<Cuda, Sharded<support::Nccl>, Fp16Mixed>{without_norms, {}, {}, precision}
      .with(std::ref(waits))
      .fit(sharded, loader(64), loader(8));
  CHECK_THAT(waits.found, Catch::Matchers::IsEmpty());
  CHECK(difference(sharded, under_gloo) < 1e-3);
  CHECK(trainer.accelerator().all_gather(torch::full({}, gloo.rank(), own)).back().equal(torch::full({}, 1, own)));
}

TEST_CASE("Nccl connects and sums on a single GPU", "[devices]") {
  support::need_gpus(1);
  if (support::passed_on({1})) return;
  support::Nccl nccl;
  const torch::Tensor value = torch::full({2}, 3.0, gpu(0));
  nccl.all_reduce(value, ReduceOp::sum);
  CHECK(nccl.all_gather(value).cpu().equal(torch::full({1, 2}, 3.0)));
  nccl.abandon("enough");
  CHECK_THROWS_AS(nccl.barrier(), DistributedError);
}

TEST_CASE("Nccl's GPU is the run's, and it names a rank that fails, dies or stays away", "[devices]") {
  support::need_gpus(2);
  if (!support::is_rank()) {
    support::Job job;
    job.pass(2, "throws");
    job.pass(2, "stays away");
    CHECK_THAT(job.run(2, "dies"), ContainsSubstring("rank 1 was killed"));
    CHECK_THAT(job.log(0), ContainsSubstring("All tests passed"));
    return;
  }
  const int rank = detect_cluster()->rank;
  CHECK_THROWS_WITH(support::Nccl({.index = 99}), StartsWith("[Nccl] rank") && ContainsSubstring("needs GPU 99"));
  const support::Nccl nccl{{.index = 1 - rank, .timeout = support::scenario() == "stays away" ? 1s : 60s}};
  Trainer<Cuda, Ddp<support::Nccl>> trainer{{.max_epochs = 1}, {}, Ddp{nccl}};
  CHECK(trainer.accelerator().device() == gpu(1 - rank));
  if (support::scenario() == "stays away") {
    if (rank == 1) {
      std::this_thread::sleep_for(3500ms);
      return;
    }
    CHECK_THROWS_WITH(trainer.accelerator().barrier(), StartsWith("[Nccl] rank 1 has died or does not answer"));
    return;
  }
  Classifier model;
  model.in_step = [&] {
    if (rank == 0 || model.context().global_step() < 2) return;
    if (support::scenario() == "dies") std::raise(SIGKILL);
    throw std::runtime_error{"bad batch"};
  };
  const std::string expected =
      support::scenario() == "dies" ? "[Nccl] rank 1 has died" : "[Nccl] rank 1 failed: bad batch";
  CHECK_THROWS_WITH(trainer.fit(model, loader(64)), StartsWith(rank == 0 ? expected : "bad batch"));
}

#ifndef FULMEN_NCCL

TEST_CASE("C10dBackend's device decides where a run computes, and where its barrier waits", "[devices]") {
  const support::TempDir folder;
  const auto store = c10::make_intrusive<c10d::FileStore>((folder / "store").string(), 1);
  const auto group = [&] {
    const c10::DeviceGuard on_second{gpu(1)};
    return std::make_shared<stand_in::Group>(fulmen::detail::make_gloo_group({}, store, "", 10s));
  }();
  Trainer<Cuda, Ddp<C10dBackend>> trainer{{}, {}, Ddp{C10dBackend{group, {.device = gpu(1)}}}};
  CHECK(trainer.accelerator().device() == gpu(1));
  CHECK(trainer.accelerator().local_rank() == 0);
  CHECK_NOTHROW(trainer.accelerator().barrier());
}

TEST_CASE("a rank that sees one GPU takes it", "[devices]") {
  const fulmen::detail::ScopedValue hidden{stand_in::visible_devices, 1};
  CHECK(Cuda{}.device(3) == gpu(0));
}

#endif

}  // namespace several_device
