#include "support/pch.hpp"
// The precompiled header comes first.

#include <csignal>
#include <functional>
#include <numeric>

#include <fulmen/distributed.hpp>
#include <fulmen/fulmen.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"
#include "support/warnings.hpp"

namespace ddp_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;

int own_rank() { return detect_cluster().value().rank; }

/// Counts the messages that this process takes part in.
struct Counted : Gloo {
  void all_reduce(const at::Tensor& tensor, ReduceOp op) { ++messages, Gloo::all_reduce(tensor, op); }
  void start_sum(const at::Tensor& tensor) { ++messages, Gloo::start_sum(tensor); }
  void broadcast(const at::Tensor& tensor, int source_rank) { ++messages, Gloo::broadcast(tensor, source_rank); }
  at::Tensor all_gather(const at::Tensor& tensor) { return ++messages, Gloo::all_gather(tensor); }
  static inline int messages = 0;
};

/// Several buckets even for these small modules.
template <class Precision = Fp32>
auto ddp_trainer(const TrainerOptions& options, DdpOptions ddp = {}, const Precision& precision = {}) {
  ddp.bucket_cap_mb = 1e-4;
  return Trainer<Cpu, Ddp<Counted>, Precision>{options, {}, Ddp<Counted>{ddp}, precision};
}

/// Run-time switches keep the instantiations few.
struct Net : Module {
  explicit Net(std::uint64_t seed, bool stochastic = false) {
    seed_everything(seed);
    net = register_module("net", torch::nn::Sequential{torch::nn::Linear{4, 8}, torch::nn::Tanh{}});
    if (stochastic) net->extend(std::array{torch::nn::BatchNorm1d{8}});
    if (stochastic) net->push_back(torch::nn::Dropout{0.3});
    net->push_back(torch::nn::Linear{8, 2});
  }

  torch::Tensor loss(const Batch& batch) {
    return torch::mse_loss(net->forward(std::get<0>(batch)), std::get<1>(batch));
  }

  StepOutput training_step(const Batch& batch) {
    const torch::Tensor& x = std::get<0>(batch);
    seen.push_back(x);
    messages.push_back(Counted::messages);
    return {loss(batch) * in_training(*this), x.size(0)};
  }
  void validation_step(const Batch& batch) { in_validation(*this, std::get<0>(batch)); }
  void on_train_epoch_end() { after_epoch(context().current_epoch()); }
  torch::Tensor predict_step(const Batch& batch) { return std::get<0>(batch).select(1, 0); }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1, .momentum = 0.9}}; }

  State state_dict() const { return note; }
  void load_state_dict(const State& state) { note = state.as<int>(); }

  torch::nn::Sequential net{nullptr};
  int note = 0;
  std::function<double(Net&)> in_training = [](Net&) { return 1; };
  std::function<void(Net&, const torch::Tensor&)> in_validation = [](Net&, const torch::Tensor&) {};
  std::function<void(std::int64_t)> after_epoch = [](std::int64_t) {};
  std::vector<torch::Tensor> seen;
  std::vector<int> messages;
};

/// The first input of row `i` is `i / 100`.
Batch rows(std::int64_t count) {
  const torch::Tensor index = torch::arange(count).unsqueeze(1);
  return {torch::cat({index / 100., (index * torch::tensor({0.7F, 1.3F, 2.9F})).sin()}, 1),
          (index * torch::tensor({0.4F, 1.9F})).cos()};
}

Batch part(const Batch& all, std::int64_t first, std::int64_t count) {
  return {std::get<0>(all).narrow(0, first, count), std::get<1>(all).narrow(0, first, count)};
}

std::vector<Batch> chunks(const Batch& all, std::int64_t size) {
  std::vector<Batch> batches;
  for (std::int64_t first = 0; first < std::get<0>(all).size(0); first += size)
    batches.push_back(part(all, first, size));
  return batches;
}

auto stream(std::vector<Batch> batches) {
  return Generate{[batches = std::move(batches), next = std::size_t{0}]() mutable -> std::optional<Batch> {
    if (next < batches.size()) return batches[next++];
    return std::nullopt;
  }};
}

torch::Tensor flat(const std::vector<torch::Tensor>& tensors) {
  std::vector<torch::Tensor> parts{torch::empty(0, torch::kDouble)};
  for (const torch::Tensor& tensor : tensors) parts.push_back(tensor.detach().flatten().to(torch::kDouble));
  return torch::cat(parts);
}

torch::Tensor everything(const torch::nn::Module& module) {
  return flat({flat(module.parameters()), flat(module.buffers())});
}

bool same_on_all_ranks(const torch::Tensor& values) {
  const torch::Tensor all = Gloo{}.all_gather(values);
  return all.eq(all[0]).all().item<bool>();
}

/// Checks the ranks against one process that starts from seed 0 and makes one update per batch.
void check_against_one_process(const Net& net, const std::vector<Batch>& batches, double clip = 0) {
  Net alone{0};
  torch::optim::SGD optimizer{alone.parameters(), torch::optim::SGDOptions{0.1}.momentum(0.9)};
  for (const Batch& batch : batches) {
    optimizer.zero_grad();
    alone.loss(batch).backward();
    if (clip > 0) torch::nn::utils::clip_grad_norm_(alone.parameters(), clip);
    optimizer.step();
  }
  CHECK(same_on_all_ranks(everything(net)));
  CHECK((everything(net) - everything(alone)).abs().max().item<double>() < 1e-6);
}

std::vector<std::int64_t> sorted_rows(const std::vector<torch::Tensor>& first_inputs) {
  const torch::Tensor sorted = std::get<0>((flat(first_inputs) * 100).round().to(torch::kLong).sort());
  return {sorted.data_ptr<std::int64_t>(), sorted.data_ptr<std::int64_t>() + sorted.numel()};
}

std::vector<std::int64_t> up_to(std::size_t count) {
  std::vector<std::int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

struct Players : Module {
  using Optimizers = std::tuple<optim::AdamW, optim::AdamW>;

  torch::Tensor loss(const Batch& batch, std::int64_t player) {
    const auto& [noise, real] = batch;
    const torch::Tensor fake = discriminator(generator(noise));
    return player == 0 ? torch::softplus(-fake).mean()
                       : (torch::softplus(fake) + torch::softplus(-discriminator(real))).mean();
  }

  auto configure_optimizers() {
    auto own = generator->parameters();
    own.push_back(unused);
    return Optimizers{optim::AdamW{own, {.lr = 0.01, .weight_decay = 0.5}},
                      optim::AdamW{discriminator->parameters(), {.lr = 0.01, .weight_decay = 0.5}}};
  }

  torch::nn::Linear generator = register_module("generator", torch::nn::Linear(4, 2));
  torch::nn::Linear discriminator = register_module("discriminator", torch::nn::Linear(2, 1));
  torch::Tensor unused = register_parameter("unused", torch::ones(3));
};

struct AutomaticGan : Players {
  torch::Tensor training_step(const Batch& batch, std::int64_t /*batch_idx*/, std::int64_t player) {
    return loss(batch, player);
  }
};

struct ManualGan : Players {
  static constexpr bool automatic_optimization = false;
  void training_step(const Batch& batch, auto& optimizers) {
    for (const std::int64_t player : {0, 1}) {
      optimizers.zero_grad(player);
      optimizers.backward(loss(batch, player));
      optimizers.step(player);
    }
  }
};

struct LineSearching : Net {
  using Net::Net;
  auto configure_optimizers() {
    return std::make_unique<torch::optim::LBFGS>(
        parameters(), torch::optim::LBFGSOptions{}.max_iter(4).line_search_fn("strong_wolfe"));
  }
};

struct Watchful : Net {
  using Net::Net;
  auto configure_optimizers() {
    return optim::Scheduled{Net::configure_optimizers(),
                            optim::ReduceLROnPlateau{{.factor = 0.5, .patience = 0}},
                            {.interval = Interval::step, .monitor = "flat"}};
  }
};

struct Halving : Net {
  using Net::Net;
  void on_after_backward() {
    for (const torch::Tensor& parameter : parameters()) parameter.grad().data().mul_(0.5);
  }
};

}  // namespace

TEST_CASE("ranks that start apart train as one process on the combined batches", "[strategies]") {
  if (support::passed_on({1, 2, 3})) return;
  const std::int64_t combined = 8L * detect_cluster()->world_size;
  const Batch data = rows(10 * combined);
  for (const double clip : {0.0, 0.2}) {
    Net net(own_rank());
    const FitResult result =
        ddp_trainer({.gradient_clip_val = clip, .max_epochs = 1}).fit(net, TensorLoader{data, {.batch_size = 8}});
    CHECK(result.global_step == 10);
    check_against_one_process(net, chunks(data, combined), clip);
  }

  Net dealt(own_rank());
  ddp_trainer({.max_epochs = 1}).fit(dealt, chunks(data, 8));
  check_against_one_process(dealt, chunks(data, combined));

  Net streamed(own_rank());
  ddp_trainer({.max_epochs = 1}).fit(streamed, stream(chunks(data, 8)));
  check_against_one_process(streamed, chunks(data, combined));
}

TEST_CASE("ranks weigh their batches, and communicate only when they step", "[strategies]") {
  if (support::passed_on({2})) return;
  const Batch data = rows(40);
  const bool first = own_rank() == 0;

  Net tokens{0};
  ddp_trainer({.max_epochs = 1}, {.shard_training_data = false})
      .fit(tokens,
           std::vector{first ? part(data, 0, 1) : part(data, 1, 9), first ? part(data, 10, 0) : part(data, 10, 10)});
  check_against_one_process(tokens, {part(data, 0, 10), part(data, 10, 10)});

  Net accumulating{0};
  ddp_trainer({.accumulate_grad_batches = 3, .max_epochs = 1}).fit(accumulating, TensorLoader{data, {.batch_size = 4}});
  check_against_one_process(accumulating, {part(data, 0, 24), part(data, 24, 16)});
  const std::vector<int>& sent = accumulating.messages;
  CHECK((sent.at(0) == sent.at(2) && sent.at(2) < sent.at(3) && sent.at(3) == sent.at(4)));
}

TEST_CASE("unequal streams end together, at the shortest, with a warning", "[strategies]") {
  if (support::passed_on({2})) return;
  const Batch data = rows(40);
  const std::vector<Batch> all = chunks(data, 4);
  const auto own =
      own_rank() == 0 ? std::vector{all[0], all[2], all[4], all[6], all[8]} : std::vector{all[1], all[3], all[5]};
  const auto check = [&](auto source) {
    const support::Warnings warnings;
    Net net{0};
    auto trainer = ddp_trainer({.accumulate_grad_batches = 2, .max_epochs = 1}, {.shard_training_data = false});
    CHECK(trainer.fit(net, source).global_step == 2);
    check_against_one_process(net, {part(data, 0, 16), part(data, 16, 8)});
    REQUIRE(support::Warnings::messages().size() == (own_rank() == 0 ? 1 : 0));
    for (const auto& message : support::Warnings::messages()) CHECK_THAT(message, ContainsSubstring("the shortest"));
  };
  check(stream(own));
  check(own);

  Net net{0};
  CHECK_THROWS_WITH(ddp_trainer({.max_epochs = 1}).fit(net, own), ContainsSubstring("shard_training_data = false"));
}

TEST_CASE("ranks with different seeds still share out each epoch's rows anew", "[strategies]") {
  if (support::passed_on({2})) return;
  Net net(own_rank());
  auto trainer = ddp_trainer({.max_epochs = 2});
  trainer.fit(net, TensorLoader{rows(24), {.batch_size = 12, .shuffle = true}});
  for (const torch::Tensor& epoch : net.seen) {
    CHECK(sorted_rows(trainer.accelerator().all_gather(epoch.select(1, 0))) == up_to(24));
  }
  CHECK(sorted_rows({net.seen.at(0).select(1, 0)}) != sorted_rows({net.seen.at(1).select(1, 0)}));
}

TEST_CASE("evaluation sees each row once, and metrics are reduced by name", "[strategies]") {
  if (support::passed_on({1, 2, 3})) return;
  Net net{0};
  net.in_validation = [](Net& self, const torch::Tensor& x) {
    if (own_rank() == 1) self.log("b", 0.7);
    self.log("count", x.size(0), {.reduce_fx = Reduction::sum});
    self.log("mean", x.select(1, 0).mul(100).round().mean());
    if (own_rank() == 0) self.log("a", 0.5);
  };
  auto trainer = ddp_trainer({});
  const auto check = [&](const auto& source, std::size_t count) {
    const Metrics metrics = trainer.validate(net, source);
    CHECK(metrics.at("count") == static_cast<double>(count));
    CHECK_THAT(metrics.at("mean"), WithinAbs(static_cast<double>(count - 1) / 2, 1e-12));
    CHECK(metrics.at("a") == 0.5);
    if (count > 1 && detect_cluster()->world_size > 1) CHECK_THAT(metrics.at("b"), WithinAbs(0.7, 1e-12));
    CHECK(sorted_rows({flat(trainer.predict(net, source))}) == up_to(count));
  };
  check(TensorLoader{rows(5), {.batch_size = 2, .seed = own_rank(), .shuffle = true}}, 5);
  check(TensorLoader{rows(1), {.batch_size = 2}}, 1);
  check(chunks(rows(5), 1), 5);
}

TEST_CASE("without shard_evaluation_data each rank evaluates all of its own source", "[strategies]") {
  if (support::passed_on({2})) return;
  Net net{0};
  net.in_validation = [](Net& self, const torch::Tensor& x) {
    self.log("count", x.size(0), {.reduce_fx = Reduction::sum});
  };
  const std::size_t own_rows = own_rank() == 0 ? 3 : 5;
  const auto own = chunks(rows(static_cast<std::int64_t>(own_rows)), 1);
  auto trainer = ddp_trainer({}, {.shard_evaluation_data = false});
  CHECK(trainer.validate(net, own).at("count") == 3 + 5);
  CHECK(sorted_rows(trainer.predict(net, own)) == up_to(own_rows));
}

TEST_CASE("the accelerator's collectives carry tensors, numbers and strings", "[strategies]") {
  if (support::passed_on({2})) return;
  // [collectives]
  Trainer<Cpu, Ddp<>> trainer;
  auto& ranks = trainer.accelerator();
  const int rank = ranks.global_rank();
  const std::string name = ranks.broadcast(rank == 0 ? "first run" : "");
  const std::vector<int> all = ranks.all_gather(rank * 10);
  const torch::Tensor mean = ranks.reduce(torch::tensor(rank), Reduction::mean);
  ranks.barrier("after reducing");
  // [/collectives]
  CHECK(name == "first run");
  CHECK(ranks.broadcast(rank == 0 ? "é" : "") == "é");
  CHECK(all == std::vector{0, 10});
  CHECK(mean.item<double>() == 0.5);
  CHECK(ranks.broadcast(rank + 0.25, 1) == 1.25);
  CHECK(ranks.broadcast(torch::eye(rank + 1), 1).equal(torch::eye(2)));
  CHECK(ranks.reduce(torch::tensor(rank == 1), Reduction::max).equal(torch::tensor(true)));
  CHECK(ranks.reduce(torch::tensor(rank + 1, torch::kHalf), Reduction::sum).equal(torch::tensor(3, torch::kHalf)));
  CHECK_THROWS_WITH(Ddp<>({.bucket_cap_mb = 0}), ContainsSubstring("bucket_cap_mb must be above 0"));

  Net different{0, /*stochastic=*/rank == 1};
  CHECK_THROWS_WITH(ddp_trainer({}).validate(different, chunks(rows(2), 1)),
                    ContainsSubstring("rank 0 has 'net.2.weight' [2, 8] where rank 1 has 'net.2.weight' [8]"));
}

TEST_CASE("two optimizers and an unused parameter need no option", "[strategies]") {
  if (support::passed_on({2})) return;
  const Batch data = rows(48);
  seed_everything(0);
  Players alone;
  auto optimizers = alone.configure_optimizers();
  for (const Batch& batch : chunks(data, 8)) {
    fulmen::detail::for_each_element(optimizers, [&](auto& optimizer, std::size_t player) {
      optimizer.zero_grad();
      alone.loss(batch, static_cast<std::int64_t>(player)).backward();
      optimizer.step();
    });
  }
  const auto check = [&]<class Gan>(std::type_identity<Gan>) {
    seed_everything(own_rank());
    Gan gan;
    ddp_trainer({.max_epochs = 1}).fit(gan, TensorLoader{data, {.batch_size = 4}});
    CHECK(same_on_all_ranks(everything(gan)));
    CHECK(gan.unused.equal(torch::ones(3)));
    CHECK((everything(gan) - everything(alone)).abs().max().template item<double>() < 1e-6);
  };
  check(std::type_identity<AutomaticGan>{});
  check(std::type_identity<ManualGan>{});
}

TEST_CASE("a layer may thaw during a distributed fit", "[strategies]") {
  if (support::passed_on({2})) return;
  Net net{0};
  const torch::Tensor late = net.parameters().front().set_requires_grad(false);
  const torch::Tensor before = late.clone();
  net.in_training = [&](Net& self) {
    if (self.context().global_step() == 2) CHECK(late.set_requires_grad(true).equal(before));
    return 1;
  };
  ddp_trainer({.max_epochs = 1}).fit(net, TensorLoader{rows(32), {.batch_size = 4}});
  CHECK_FALSE(late.equal(before));
  CHECK(same_on_all_ranks(everything(net)));
}

TEST_CASE("ranks follow a source that grows or shrinks between epochs", "[strategies]") {
  if (support::passed_on({2})) return;
  const Batch data = rows(24);
  const std::vector<Batch> all = chunks(data, 4);
  std::vector<Batch> buffer{all[0], all[1]};
  Net net{0};
  net.after_epoch = [&](std::int64_t epoch) { buffer.assign(all.begin(), all.begin() + (epoch == 0 ? 6 : 3)); };
  const support::Warnings quiet;
  CHECK(ddp_trainer({.max_epochs = 3}).fit(net, buffer).global_step == 1 + 3 + 1);
  const std::vector<Batch> pairs = chunks(data, 8);
  check_against_one_process(net, {pairs[0], pairs[0], pairs[1], pairs[2], pairs[0]});
}

TEST_CASE("a monitor need not be logged on rank 0", "[strategies]") {
  if (support::passed_on({2})) return;
  Watchful net{0};
  net.in_training = [](Net& self) {
    if (own_rank() == 1) self.log("flat", 1.0);
    return 1;
  };
  net.in_validation = [](Net& self, const torch::Tensor&) {
    if (own_rank() == 1) self.log("rare", 0.25);
  };
  ModelCheckpoint saver{{.dirpath = support::job_folder() / "best", .monitor = "rare"}};
  auto trainer = ddp_trainer({.max_epochs = 1}).with(std::ref(saver));
  auto run = trainer.start(net);
  run.fit(chunks(rows(24), 4), chunks(rows(8), 4));
  CHECK(optim::learning_rates(run.optimizers().get()) == std::vector{0.1 / 4});  // two of three steps did not improve
  CHECK(saver.best_model_score() == 0.25);
  CHECK(std::filesystem::exists(saver.best_model_path()));
}

TEST_CASE("the mean takes in what on_after_backward does to a gradient's data", "[strategies]") {
  if (support::passed_on({2})) return;
  const Batch data = rows(16);
  Halving net{0};
  net.in_training = [](Net&) { return 2; };
  ddp_trainer({.max_epochs = 1}).fit(net, chunks(data, 4));
  check_against_one_process(net, chunks(data, 8));
}

TEST_CASE("a line search sees the loss of all ranks", "[strategies]") {
  if (support::passed_on({2})) return;
  // In float32 the order of a sum could change the search's path.
  const Batch data = map_tensors(rows(16), [](const torch::Tensor& each) { return each.to(torch::kDouble); });
  LineSearching alone{0};
  alone.to(torch::kDouble);
  const auto optimizer = alone.configure_optimizers();
  optimizer->step([&] {
    optimizer->zero_grad();
    torch::Tensor loss = alone.loss(data);
    loss.backward();
    return loss;
  });
  LineSearching net{0};
  ddp_trainer({.max_epochs = 1}, {}, Fp64{}).fit(net, TensorLoader{data, {.batch_size = 8}});
  CHECK(same_on_all_ranks(everything(net)));
  CHECK((everything(net) - everything(alone)).abs().max().item<double>() < 1e-5);
}

TEST_CASE("an overflow on one rank drops the update on all", "[strategies]") {
  if (support::passed_on({2})) return;
  Net net{0};
  net.in_training = [](Net& self) { return own_rank() == 1 && self.context().global_step() == 2 ? 1e30 : 1; };
  auto trainer = ddp_trainer({}, {}, Fp16Mixed{{.init_scale = 256}});
  auto run = trainer.start(net);
  for (int step = 0; step < 5; ++step) {
    const torch::Tensor before = everything(net);
    CHECK(run.step(part(rows(8), 4L * own_rank(), 4)).updated == (step != 2));
    CHECK(everything(net).equal(before) == (step == 2));
  }
  CHECK(trainer.accelerator().precision().scale() == 128);
  CHECK(same_on_all_ranks(everything(net)));
}

TEST_CASE("a signal to one rank stops all, and the resume is exact", "[strategies]") {
  const auto fit = [](Net& net, const std::filesystem::path& file, bool resumes, DdpOptions ddp = {}) {
    auto trainer =
        ddp_trainer({.accumulate_grad_batches = 2, .max_epochs = 2}, ddp).with(CheckpointOnSignal{{.path = file}});
    return trainer.fit(net, TensorLoader{rows(48), {.batch_size = 4, .shuffle = true}},
                       {.ckpt_path = resumes ? std::optional{file} : std::nullopt});
  };
  if (!support::is_rank()) {
    support::Job job;
    job.pass(2, "stop");
    job.pass(2, "resume");
    job.pass(3, "grow");
    return;
  }
  for (const int signalled : {0, 1}) {
    const DdpOptions ddp{.broadcast_buffers = signalled == 0};
    const auto file = support::job_folder() / fmt::format("{}.ckpt", signalled);
    Net net(support::scenario() == "stop" ? own_rank() : 7, /*stochastic=*/true);
    if (support::scenario() == "stop") {
      net.in_training = [&](Net& self) {
        if (own_rank() == signalled && self.seen.size() == 9) std::raise(SIGTERM);
        return 1;
      };
      net.note = 10 + own_rank();
      const FitResult result = fit(net, file, false, ddp);
      CHECK(result.stop_reason == StopReason::signal);
      CHECK(result.global_step == 5);
    } else if (support::scenario() == "resume") {
      CHECK(fit(net, file, true, ddp).stop_reason == StopReason::max_epochs);
      CHECK(net.note == 10 + own_rank());
      Net unbroken(own_rank(), /*stochastic=*/true);
      fit(unbroken, support::job_folder() / "unused.ckpt", false, ddp);
      CHECK(flat(net.seen).equal(flat({unbroken.seen.begin() + 10, unbroken.seen.end()})));
      CHECK(everything(net).equal(everything(unbroken)));
      CHECK(same_on_all_ranks(everything(net)) == ddp.broadcast_buffers);
    } else {
      const support::Warnings quiet;
      CHECK(fit(net, file, true, ddp).global_step == 6);
      CHECK(net.note == (own_rank() == 1 ? 11 : 10));  // a rank that is new gets the first one's state
      CHECK(net.seen.size() == 2);  // 32 of 48 rows were done, which is 2 of each rank's 4 batches now
      CHECK(same_on_all_ranks(flat(net.parameters())));
    }
  }
}

TEST_CASE("a fraction of the evaluation data is the same rows at any number of ranks", "[strategies]") {
  if (support::passed_on({2, 3})) return;
  Net net{0};
  net.in_validation = [](Net& own, const torch::Tensor& x) {
    own.log("rows", x.size(0), {.reduce_fx = Reduction::sum});
    own.log("last", x.select(1, 0).max(), {.reduce_fx = Reduction::max});
  };
  const Metrics metrics =
      ddp_trainer({.limit_val_batches = 0.5}).validate(net, TensorLoader{rows(41), {.batch_size = 4}});
  CHECK(metrics.at("rows") == 20);  // 5 of 11 batches
  CHECK_THAT(metrics.at("last"), WithinAbs(0.19, 1e-6));
}

TEST_CASE("ranks average the same buffers, and know the same log folder", "[strategies]") {
  if (support::passed_on({2})) return;
  const auto folder = support::job_folder();
  const TensorLoader data{rows(32), {.batch_size = 4}};
  const auto fit = [&](int epochs, const std::string& name) {
    Net net{0, /*stochastic=*/true};
    net.in_validation = [](Net& own, const torch::Tensor& x) {
      own.log("val_loss", own.net->forward(x).square().mean());
    };
    auto trainer = ddp_trainer({.max_epochs = epochs})
                       .with(WeightAveraging{{.decay = 0.9}}, CsvLogger{folder / name},
                             ModelCheckpoint{{.dirpath = folder / name}});
    const double loss =
        trainer.fit(net, data, data, {.ckpt_path = latest_checkpoint(folder / name)}).metrics.at("val_loss");
    const auto buffers = trainer.accelerator().all_gather(flat(net.buffers()));
    CHECK(buffers.front().equal(buffers.back()));
    CHECK(callback<CsvLogger>(trainer).log_dir().filename() == "version_0");
    CHECK(trainer.validate(net, data, {.ckpt_path = callback<ModelCheckpoint>(trainer).best_model_path()})
              .at("val_loss") == loss);
    return loss;
  };
  fit(1, "broken");
  const double resumed = fit(3, "broken");
  CHECK(resumed == fit(3, "whole"));
}

TEST_CASE("SIGTERM to a launcher ends its ranks, and leaves no folder", "[strategies]") {
  if (!support::is_rank()) {
    support::Job job;
    std::filesystem::create_directory(job.folder() / "tmp");
    CHECK(job.run(1, "", {{"TMPDIR", job.folder() / "tmp"}}) == "[launch] rank 0 was killed by signal 15.");
    CHECK(std::filesystem::is_empty(job.folder() / "tmp"));
    return;
  }
  std::signal(SIGTERM, SIG_DFL);  // Catch2 has a handler
  launch_command({"sh", "-c", "kill $PPID; exec sleep 60"}, {.processes = 2});
}

TEST_CASE("a rank that throws or dies ends all, and is named", "[strategies]") {
  if (!support::is_rank()) {
    const auto [fate, verdict, heard] = GENERATE(table<std::string, std::string, std::string>({
        {"throws", "[launch] rank 1 failed: bad row", "rank 1 failed: bad row"},
        {"dies", "[launch] rank 1 was killed by signal 9.", "rank 1 has died"},
    }));
    support::Job job;
    CHECK(job.run(3, fate) == verdict);
    for (const int rank : {0, 2}) {
      CHECK_THAT(job.log(rank), ContainsSubstring(heard));
      CHECK(kill(std::stoi(support::read_bytes(job.folder() / std::to_string(rank))), 0) == -1);
    }
    return;
  }
  launch({}, [] {
    std::ofstream{support::job_folder() / std::to_string(own_rank())} << getpid();
    Net net{0};
    net.in_validation = [](Net&, const torch::Tensor&) {
      if (own_rank() != 1) return;
      if (support::scenario() == "dies") std::raise(SIGKILL);
      throw std::runtime_error{"bad row"};
    };
    ddp_trainer({}).validate(net, chunks(rows(6), 1));
  });
}

}  // namespace ddp_test
