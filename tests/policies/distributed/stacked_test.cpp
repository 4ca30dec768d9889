#include "support/pch.hpp"
// The precompiled header comes first.

#include <fulmen/capture.hpp>
#include <fulmen/compile.hpp>
#include <fulmen/distributed.hpp>

#include "support/ranks.hpp"

namespace stacked_test {

namespace {

using namespace fulmen;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;

/// Rank 0 uses one head on every third batch, and nobody uses another.
struct Branching : Module {
  torch::nn::Linear body = register_module("body", torch::nn::Linear{4, 8});
  torch::nn::BatchNorm1d norm =
      register_module("norm", torch::nn::BatchNorm1d{torch::nn::BatchNormOptions{8}.affine(false)});
  torch::nn::Linear head = register_module("head", torch::nn::Linear{8, 2});
  torch::nn::Linear rare = register_module("rare", torch::nn::Linear{8, 2});
  torch::nn::Linear unused = register_module("unused", torch::nn::Linear{8, 2});

  torch::Tensor training_step(const Batch& batch, std::int64_t batch_idx) {
    const auto& [inputs, targets] = batch;
    const torch::Tensor hidden = torch::dropout(norm(body(inputs).tanh()), 0.2, is_training());
    const bool branches = context().global_rank() == 0 && batch_idx % 3 == 0;
    torch::Tensor loss = torch::mse_loss(branches ? head(hidden) + rare(hidden) : head(hidden), targets);
    log("loss", loss, {.on_epoch = true, .on_step = false});
    return loss;
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.01}}; }
};

struct Outcome {
  torch::Tensor tensors{};
  double loss = 0;
  std::int64_t replayed = 0;
};

/// Several buckets, and buffers that differ between ranks, so that a checkpoint holds something of `Ddp`'s own.
Ddp<> ddp() { return Ddp<>{{.broadcast_buffers = false, .bucket_cap_mb = 1e-4}}; }

/// It saves `file`, or resumes from it if it is there.
template <class Strategy>
Outcome fit(Strategy strategy, const TrainerOptions& options, const std::filesystem::path& file = {}) {
  seed_everything(1);
  const TensorLoader data{Batch{torch::randn({264, 4}), torch::randn({264, 2})}, {.batch_size = 6, .shuffle = true}};
  Branching model;
  Trainer<Cpu, Strategy> trainer{options, {}, std::move(strategy)};
  const bool resumes = exists(file);
  auto run = trainer.start(model, {.ckpt_path = resumes ? std::optional{file} : std::nullopt});
  run.fit(data);
  if (!resumes && !file.empty()) run.save_checkpoint(file);
  Outcome outcome{.loss = run.finish().metrics.at("loss")};
  std::vector<torch::Tensor> parts;
  for (const auto& weight : state_dict(model)) parts.push_back(weight.value().flatten().to(torch::kDouble));
  outcome.tensors = torch::cat(parts);
  if constexpr (!std::same_as<Strategy, Ddp<>>) {
    std::apply(
        [&](const auto&... each) {
          const auto note = [&](const auto& one) {
            if constexpr (requires { one.stats(); }) outcome.replayed = one.stats().replayed;
          };
          (note(each), ...);
        },
        trainer.accelerator().strategy().strategies());
  }
  return outcome;
}

double distance(const Outcome& left, const Outcome& right) {
  return (left.tensors - right.tensors).abs().max().item<double>();
}

TEST_CASE("Captured and Compiled give Ddp's weights in a Stack with it, in either order", "[distributed]") {
  if (support::passed_on({2})) return;
  for (const auto& [accumulation, clip] : {std::pair{1, 0.0}, std::pair{3, 0.1}}) {
    CAPTURE(accumulation);
    const TrainerOptions options{.accumulate_grad_batches = accumulation, .gradient_clip_val = clip, .max_epochs = 2};
    const Outcome plain = fit(ddp(), options);
    for (const Outcome& exact : {fit(Stack{Captured{}, ddp()}, options), fit(Stack{ddp(), Captured{}}, options)}) {
      CHECK(exact.tensors.equal(plain.tensors));
      CHECK(exact.loss == plain.loss);
      CHECK(exact.replayed > 30);
    }
    const Outcome fused = fit(Stack{Compiled{}, ddp()}, options);
    CHECK(distance(fused, plain) < 1e-5);
    CHECK(fused.replayed > 38);
  }
}

TEST_CASE("A Stack resumes exactly, also from and to plain Ddp", "[distributed]") {
  if (support::passed_on({2})) return;
  const TrainerOptions whole{.accumulate_grad_batches = 3, .gradient_clip_val = 0.1, .max_epochs = 2};
  TrainerOptions part = whole;
  part.max_steps = 11;
  const auto folder = support::job_folder();

  const Outcome plain = fit(ddp(), whole);
  CHECK(distance(fit(ddp(), part, folder / "plain.ckpt"), plain) > 1e-3);
  CHECK(fit(Stack{Captured{}, ddp()}, whole, folder / "plain.ckpt").tensors.equal(plain.tensors));
  fit(Stack{Captured{}, ddp()}, part, folder / "captured.ckpt");
  CHECK(fit(ddp(), whole, folder / "captured.ckpt").tensors.equal(plain.tensors));

  fit(Stack{Compiled{}, ddp()}, part, folder / "compiled.ckpt");
  const Outcome resumed = fit(Stack{Compiled{}, ddp()}, whole, folder / "compiled.ckpt");
  CHECK(resumed.tensors.equal(fit(Stack{Compiled{}, ddp()}, whole).tensors));
}

/// Its table gains a row in every fifth update.
struct Growing : Module {
  torch::Tensor table = register_parameter("table", torch::randn({2, 4}));
  torch::nn::Linear head = register_module("head", torch::nn::Linear{4, 8});

  torch::Tensor training_step(const torch::Tensor& x) { return head(x.mm(table.t()).tanh().mm(table)).square().mean(); }
  void on_before_optimizer_step(optim::SGD& sgd) {
    if (context().global_step() % 5 == 4) optim::append_rows(sgd, {table}, {table.slice(0, 0, 1) / 2});
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.05, .momentum = 0.9}}; }
};

/// Counts the sums that begin before backward has reached a parameter.
struct Watching : Gloo {
  static inline const torch::Tensor* last_reached = nullptr;
  static inline int early_sums = 0;

  void start_sum(const at::Tensor& tensor) {
    early_sums += last_reached->grad().defined() ? 0 : 1;
    Gloo::start_sum(tensor);
  }
};

TEST_CASE("Under a Stack, gradients leave during backward, and a parameter may grow", "[distributed]") {
  if (support::passed_on({2})) return;
  const auto train = []<class Strategy>(const Strategy& strategy) {
    seed_everything(1);
    Growing model;
    Watching::last_reached = &model.table;
    Watching::early_sums = 0;
    Trainer<Cpu, Strategy>{{.max_epochs = 1}, {}, strategy}.fit(
        model, TensorLoader{torch::randn({120, 4}), {.batch_size = 3}});
    CHECK(Watching::early_sums >= 20);
    return model.table;
  };
  const Ddp<Watching> ddp{{.bucket_cap_mb = 1e-5}};
  const torch::Tensor plain = train(ddp);
  CHECK(plain.size(0) == 6);
  CHECK(train(Stack{Compiled{}, ddp}).allclose(plain, 0, 1e-5));
  const torch::Tensor of_all = Gloo{}.all_gather(plain.detach());
  CHECK(of_all[0].equal(of_all[1]));
}

struct TwoUpdates : Module {
  static constexpr bool automatic_optimization = false;
  torch::nn::Linear first = register_module("first", torch::nn::Linear{4, 4});
  torch::nn::Linear second = register_module("second", torch::nn::Linear{4, 4});

  void training_step(const torch::Tensor& x, auto& optimizers) {
    for (const int index : {0, 1}) {
      const auto others_frozen = optimizers.toggle(index);
      optimizers.zero_grad(index);
      optimizers.backward(torch::mse_loss(second(first(x).tanh()), x));
      optimizers.step(index);
    }
  }
  auto configure_optimizers() {
    return std::tuple{optim::Adam{first->parameters()}, optim::Adam{second->parameters()}};
  }
};

TEST_CASE("Manual optimization under a Stack gives Ddp's weights", "[distributed]") {
  if (support::passed_on({2})) return;
  const auto train = [](auto& trainer) {
    seed_everything(1);
    TwoUpdates model;
    trainer.fit(model, TensorLoader{torch::randn({120, 4}), {.batch_size = 3}});
    return torch::cat({model.first->weight, model.second->weight});
  };
  Trainer<Cpu, Ddp<>> plain{{.max_epochs = 1}};
  Trainer<Cpu, Stack<Compiled, Ddp<>>> stacked{{.max_epochs = 1}};
  CHECK(train(stacked).allclose(train(plain), 0, 1e-6));
  CHECK(stacked.accelerator().strategy().get<Compiled>().stats().replayed == 19);
}

}  // namespace

}  // namespace stacked_test
