#include "support/pch.hpp"
// The precompiled header comes first.

#include <csignal>

#include <range/v3/view/take.hpp>

#include <fulmen/compile.hpp>
#include <fulmen/distributed.hpp>

#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/line.hpp"
#include "support/ranks.hpp"

namespace sharded_test {

namespace {

using namespace fulmen;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;
using Catch::Matchers::ContainsSubstring;
namespace fs = std::filesystem;

/// It has two groups, a tied weight, one that only rank 0 uses, one that nobody does, and one that thaws. Its batches
/// weigh differently, and the last rank has no loss for some.
struct Awkward : Module {
  torch::nn::Linear first = register_module("first", torch::nn::Linear{4, 16});
  torch::nn::Linear middle = register_module("middle", torch::nn::Linear{16, 16});
  torch::nn::Linear head = register_module("head", torch::nn::Linear{16, 4});
  torch::nn::Linear rare = register_module("rare", torch::nn::Linear{16, 4});
  torch::nn::Linear unused = register_module("unused", torch::nn::Linear{16, 4});
  torch::Tensor tied = register_parameter("tied", first->weight);
  bool is_even = false;  ///< Without all that differs between ranks, so that their number plays no part.
  std::int64_t overflows_at = -1;
  std::function<void()> before_update = [] {};

  std::optional<StepOutput> training_step(const Batch& batch, std::int64_t batch_idx) {
    const auto& [inputs, targets] = batch;
    const int rank = context().global_rank();
    const bool is_last = rank == context().world_size() - 1;
    if (!is_even && is_last && batch_idx % 4 < 2) return std::nullopt;
    const torch::Tensor hidden = middle(first(inputs).tanh()).tanh();
    torch::Tensor outputs = head(hidden) + hidden.matmul(tied);
    if (!is_even && rank == 0 && batch_idx % 3 == 0) outputs = outputs + rare(hidden);
    torch::Tensor loss = torch::mse_loss(outputs.to(torch::kFloat), targets);
    if (context().global_step() == overflows_at)
      loss = loss + (head->bias.sum() * 3e38F * 2);  // one rank's gradient only
    return StepOutput{loss, is_even ? 1 : 1 + rank + (batch_idx % 3)};
  }
  void on_train_epoch_start() { context().current_epoch() == 0 ? freeze(*middle) : unfreeze(*middle); }
  void on_before_optimizer_step() const { before_update(); }
  auto configure_optimizers() {
    std::vector<torch::Tensor> matrices;
    std::vector<torch::Tensor> vectors;
    for (const torch::Tensor& each : parameters()) (each.dim() > 1 ? matrices : vectors).push_back(each);
    return optim::AdamW{{matrices, {.eps = 1e-3, .lr = 0.01, .weight_decay = 0.1}},
                        {vectors, {.eps = 1e-3, .lr = 0.02}}};
  }
};

/// Only what release 0.1.0 asked of a communicator.
struct Minimal {
  Gloo gloo;
  [[nodiscard]] int rank() const { return gloo.rank(); }
  [[nodiscard]] int size() const { return gloo.size(); }
  void all_reduce(const at::Tensor& tensor, ReduceOp op) { gloo.all_reduce(tensor, op); }
  void broadcast(const at::Tensor& tensor, int source) { gloo.broadcast(tensor, source); }
  at::Tensor all_gather(const at::Tensor& tensor) { return gloo.all_gather(tensor); }
  void barrier() { gloo.barrier(); }
};

const DdpOptions small_buckets{.bucket_cap_mb = 2e-3};

struct Plan {
  TrainerOptions options;
  bool is_even = false;
  std::int64_t overflows_at = -1;
  std::optional<fs::path> from{};
  fs::path to{};               ///< Where a checkpoint goes at the end.
  std::int64_t own_steps = 0;  ///< If set, it takes so many batches and no more.
};

struct Outcome {
  torch::Tensor weights;
  Metrics metrics;
  std::int64_t own_moments;  ///< The elements of which this rank has Adam's mean.
  std::int64_t own_gradients;
};

template <class Precision = Fp32, class Strategy>
Outcome fit(const Strategy& strategy, const Plan& plan) {
  seed_everything(1);
  const Batch rows{torch::randn({144, 4}), torch::randn({144, 4})};
  const TensorLoader data{rows, {.batch_size = 12 / strategy.world_size(), .shuffle = true}};
  Awkward model;
  model.is_even = plan.is_even;
  model.overflows_at = plan.overflows_at;
  Outcome outcome{};
  model.before_update = [&] {
    outcome.own_gradients = 0;
    for (const auto& each : fulmen::detail::gradient_values(model.parameters())) outcome.own_gradients += each.numel();
  };
  Trainer<Cpu, Strategy, Precision> trainer{plan.options, {}, strategy};
  auto run = trainer.start(model, {.ckpt_path = plan.from});
  if (plan.own_steps == 0) run.fit(data);
  const Pass share{.rank = run.global_rank(), .world_size = run.world_size()};
  for (const Batch& batch : data.batches(share) | ranges::views::take(plan.own_steps)) run.step(batch);
  if (!plan.to.empty()) run.save_checkpoint(plan.to);
  const State state = run.optimizers().get().state_dict();
  for (const auto& [index, entry] : state.at("state").dict())
    outcome.own_moments += entry.at("exp_avg").template as<torch::Tensor>().numel();
  outcome.metrics = run.finish().metrics;
  outcome.weights = torch::nn::utils::parameters_to_vector(model.parameters()).detach();
  return outcome;
}

double distance(const Outcome& left, const Outcome& right) {
  return (left.weights - right.weights).abs().max().item<double>();
}

const TrainerOptions demanding{
    .accumulate_grad_batches = 3, .gradient_clip_val = 0.2, .max_epochs = 3, .track_grad_norm = 2};

TEST_CASE("Sharded gives Ddp's weights, and each rank keeps only its share", "[distributed]") {
  if (support::passed_on({2, 3})) return;
  Gloo gloo;
  const Ddp ddp{gloo, small_buckets};
  const Sharded sharded{gloo, small_buckets};
  for (const TrainerOptions& options : {TrainerOptions{.max_epochs = 2}, demanding}) {
    const Outcome expected = fit(ddp, {options});
    const Outcome outcome = fit(sharded, {options});
    CHECK(distance(outcome, expected) < 1e-5);
    CHECK(distance(fit(Stack{Compiled{}, Sharded{Minimal{gloo}, small_buckets}}, {options}), expected) < 1e-5);
    CHECK(gloo.all_gather(outcome.weights).diff(1, 0).count_nonzero().item<int>() == 0);
    CHECK(gloo.all_gather(torch::tensor(outcome.own_moments)).sum().item<int>() == expected.own_moments);
    CHECK(gloo.all_gather(torch::tensor(outcome.own_gradients)).sum().item<int>() == expected.own_gradients);
    CHECK(outcome.own_moments < expected.own_moments * 0.6);
    REQUIRE(outcome.metrics.size() == expected.metrics.size());
    for (const auto& [name, value] : expected.metrics) CHECK(std::abs(outcome.metrics.at(name) - value) < 1.01e-4);
  }
  // Only the rank that owns the bias can see these.
  CHECK(distance(fit<Fp16Mixed>(sharded, {.options = demanding, .overflows_at = 6}),
                 fit<Fp16Mixed>(ddp, {.options = demanding, .overflows_at = 6})) < 1e-3);
  const Plan guarded{.options = {.max_epochs = 1, .on_non_finite = NonFinite::skip}, .overflows_at = 6};
  CHECK(distance(fit(sharded, guarded), fit(ddp, guarded)) < 1e-5);
}

TEST_CASE("Sharded refuses data that differs between ranks, in its own name", "[distributed]") {
  if (support::passed_on({2})) return;
  Gloo gloo;
  const torch::Tensor rows = torch::ones({8 + (4 * gloo.rank()), 4});
  const TensorLoader data{Batch{rows, rows}, {.batch_size = 2}};
  Awkward model;
  Trainer<Cpu, Sharded<>> trainer{{.max_epochs = 1}, {}, Sharded{gloo}};
  auto run = trainer.start(model);
  CHECK_THROWS_WITH(run.fit(data), ContainsSubstring("[Sharded] the data has 4 batches on rank 0 and 6 on another"));
}

TEST_CASE("A sharded checkpoint resumes exactly, on other ranks, and as one file", "[distributed]") {
  const Plan even{.options = demanding, .is_even = true};
  const auto resumed_from = [&](const fs::path& path) {
    return Plan{.options = demanding, .is_even = true, .from = path};
  };
  if (!support::is_rank()) {
    support::Job job;
    job.pass(2, "writes");
    job.pass(3, "reads");
    const Outcome whole = fit(SingleDevice{}, even);
    const fs::path sharded = job.folder() / "even.ckpt";
    CHECK(distance(fit(SingleDevice{}, resumed_from(sharded)), whole) < 1e-5);
    const fs::path merged = job.folder() / "one.ckpt";
    // [merge]
    merge_checkpoint(sharded, merged);
    // [/merge]
    CHECK(support::identical(read_checkpoint(merged), read_checkpoint(sharded)));
    fs::remove_all(job.folder() / "even.ckpt.shards");
    CHECK(distance(fit(SingleDevice{}, resumed_from(merged)), whole) < 1e-5);
    CHECK_THROWS_WITH(fit(SingleDevice{}, resumed_from(sharded)), ContainsSubstring("Keep that folder beside it"));
    return;
  }
  const Sharded<> sharded{small_buckets};
  const fs::path folder = support::job_folder();
  if (support::scenario() == "reads") {
    CHECK(distance(fit(sharded, resumed_from(folder / "even.ckpt")), fit(sharded, even)) < 1e-5);
    return;
  }
  const Outcome whole = fit(sharded, {demanding});
  for (const int batches : {2, 7}) {  // within a window, in which the last rank has had no loss, and has had one
    fit(sharded, {.options = demanding, .to = folder / "a.ckpt", .own_steps = batches});
    const Outcome resumed = fit(sharded, {.options = demanding, .from = folder / "a.ckpt"});
    CHECK(distance(resumed, whole) == 0);
    CHECK(resumed.own_moments == whole.own_moments);
    CHECK(support::names_in(folder / "a.ckpt.shards").size() == 2);
  }
  Plan part = even;
  part.options.max_steps = 8;
  part.to = folder / "even.ckpt";
  fit(sharded, part);
}

/// Kills one rank at the n-th call to its communicator, if that comes.
struct Mortal : Gloo {
  static inline int calls_left = -1;
  at::Tensor all_gather(const at::Tensor& tensor) {
    if (calls_left-- == 0) std::raise(SIGKILL);
    return Gloo::all_gather(tensor);
  }
};

struct Saved : support::Line {
  torch::Tensor training_step(const Batch& batch) { return loss(batch); }
  auto configure_optimizers() { return optim::Adam{parameters()}; }
};

TEST_CASE("A sharded save in the background is whole or absent, whichever rank is killed when", "[distributed]") {
  if (!support::is_rank()) {
    std::set<std::int64_t> steps;
    for (const char* scenario : {"0 6", "1 7", "0 9", "1 10", "1 12", "0 -1"}) {
      support::Job job;
      CHECK(job.run(2, scenario).empty() == (scenario[2] == '-'));
      for (const auto& entry : fs::directory_iterator{job.folder()}) {
        if (entry.path().extension() != ".ckpt") continue;
        const State saved = read_checkpoint(entry.path());
        const auto step = saved.at("global_step").as<std::int64_t>();
        const State& entries = saved.at("optimizer_states").list().front().at("state");
        for (const char* index : {"0", "1"}) CHECK(entries.at(index).at("step").as<std::int64_t>() == step);
        steps.insert(step);
      }
      if (scenario[2] != '-') continue;
      CHECK(support::names_in(job.folder()) == std::set<std::string>{"last.ckpt", "last.ckpt.shards", "rank0.log",
                                                                     "rank1.log", "step=4.ckpt", "step=4.ckpt.shards"});
    }
    CHECK(steps.size() >= 2);
    return;
  }
  Saved model;
  auto trainer =
      Trainer<Cpu, Sharded<Mortal>>{{.max_epochs = 1}}.with(ModelCheckpoint{{.dirpath = support::job_folder(),
                                                                             .every_n_train_steps = 1,
                                                                             .filename = "{step}",
                                                                             .in_background = true,
                                                                             .save_last = true}});
  auto run = trainer.start(model);
  const support::Batches data = support::batches(4);
  run.step(data[0]);
  if (run.global_rank() == std::stoi(support::scenario()))
    Mortal::calls_left = std::stoi(support::scenario().substr(2));
  for (const Batch& batch : std::span{data}.subspan(1)) run.step(batch);
  CHECK(run.finish().global_step == 4);
}

TEST_CASE("A sharded save in the background is finished though the run is abandoned", "[distributed]") {
  if (!support::is_rank()) {
    support::Job job;
    job.pass(2);
    CHECK(read_checkpoint(job.folder() / "step=1.ckpt").at("optimizer_states").list().at(0).at("state").dict().size() ==
          2);
    return;
  }
  Saved model;
  auto trainer = Trainer<Cpu, Sharded<>>{}.with(ModelCheckpoint{
      {.dirpath = support::job_folder(), .every_n_train_steps = 1, .filename = "{step}", .in_background = true}});
  CHECK(trainer.start(model).step(support::batches(1)[0]).updated);
}

/// Its batches weigh as many as they have rows.
template <class Norm>
struct Normed : Module {
  torch::nn::Conv1d conv = register_module("conv", torch::nn::Conv1d{torch::nn::Conv1dOptions{2, 3, 2}.bias(false)});
  Norm norm = register_module("norm", Norm{3});
  bool is_skipped = false;

  StepOutput training_step(const torch::Tensor& batch) {
    return {(norm->forward(conv(batch + 3)).tanh() - 0.3).square().mean(), is_skipped ? 0 : batch.size(0)};
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.2}}; }
};

TEST_CASE("SyncBatchNorm equals batch norm in one process on the joined batch", "[distributed]") {
  if (support::passed_on({2})) return;
  seed_everything(1);
  const std::vector<torch::Tensor> joined = torch::randn({4, 7, 2, 5}).unbind();
  Normed<torch::nn::BatchNorm1d> expected;
  Normed<SyncBatchNorm> model;
  load_state_dict(model, state_dict(expected));
  optim::SGD plain = expected.configure_optimizers();
  Trainer<Cpu, Ddp<>> trainer{{.accumulate_grad_batches = 2}};
  auto run = trainer.start(model);
  for (std::size_t i = 0; i < joined.size(); ++i) {
    run.step(joined[i].split({2, 5}).at(run.global_rank()));
    if (i % 2 == 0) plain.zero_grad();
    (expected.training_step(joined[i]).loss / 2).backward();
    if (i % 2 == 1) plain.step();
  }
  run.finish();
  const Weights found = state_dict(model);
  for (const auto& weight : state_dict(expected))
    CHECK(found[weight.key()].to(torch::kDouble).allclose(weight->to(torch::kDouble), 1e-5, 1e-6));
  CHECK(model.training_step(joined[0]).loss.allclose(expected.training_step(joined[0]).loss));  // alone again
  model.is_skipped = true;
  CHECK_THROWS_WITH(trainer.start(model).step(joined[0]), ContainsSubstring("all ranks must run backward"));
}

}  // namespace

}  // namespace sharded_test
