// Code of the manual that no example has. Each region reads as a user would write it, and is checked after its end.

#include "support/pch.hpp"

#include "support/logs.hpp"
#include "support/temp_dir.hpp"
#include "support/working_folder.hpp"

namespace snippets_test {

namespace {

using namespace fulmen;
using torch::Tensor;
using torch::nn::functional::cross_entropy;
using Batch = std::tuple<Tensor, Tensor>;

Batch draw(std::int64_t rows) {
  const Tensor inputs = torch::randn({rows, 4});
  return {inputs, inputs.argmax(1)};
}

/// Learns which of four numbers is the largest.
struct Classifier : Module {
  torch::nn::Linear net = register_module("net", torch::nn::Linear(4, 4));

  // [log]
  Tensor training_step(const Batch& batch) {
    const auto& [inputs, labels] = batch;
    Tensor loss = cross_entropy(net(inputs), labels);
    log("train_loss", loss);
    return loss;
  }
  void validation_step(const Batch& batch) {
    const auto& [inputs, labels] = batch;
    log("val_loss", cross_entropy(net(inputs), labels));
    log("val_f1", metrics::f1_score(net(inputs), labels));
  }
  // [/log]
  void test_step(const Batch& batch, std::int64_t /*batch_idx*/, std::int64_t /*dataloader_idx*/) {
    log("rows", batch_size(batch).value(), {.reduce_fx = Reduction::sum});
  }

  // [schedule]
  auto configure_optimizers() {
    return optim::Scheduled{optim::AdamW{parameters(), {.lr = 0.1}},
                            optim::WarmupCosineLR{{.total_steps = 1000, .warmup_steps = 10}},
                            {.interval = Interval::step}};
  }
  // [/schedule]
};

struct Seeded {
  Seeded() { seed_everything(1); }
};

/// An empty working directory, and data of 20 training batches.
struct Project : Seeded {
  support::TempDir folder;
  support::WorkingFolder inside{folder.path()};
  TensorLoader<Batch> train{draw(640), {.batch_size = 32, .shuffle = true}};
  TensorLoader<Batch> val{draw(200), {.batch_size = 100}};
};

TEST_CASE_METHOD(Project, "the guide to resuming starts a run and restarts it", "[docs]") {
  std::vector<Tensor> weights;
  for (int start = 0; start < 2; ++start) {
    // [resume]
    Classifier model;
    auto trainer = Trainer<>{{.max_epochs = 3}}.with(
        ModelCheckpoint{{.dirpath = "checkpoints", .monitor = "val_loss", .save_last = true}}, CheckpointOnSignal{});
    trainer.fit(model, train, val, {.ckpt_path = latest_checkpoint("checkpoints")});
    // [/resume]
    CHECK(read_checkpoint("checkpoints/last.ckpt").at("global_step").as<int>() == 60);
    weights.push_back(model.net->weight);
  }
  CHECK(weights[0].equal(weights[1]));  // though the second model began with others
}

TEST_CASE_METHOD(Project, "the guide to logging writes both logs", "[docs]") {
  Classifier model;
  // [loggers]
  auto trainer = Trainer<>{{.max_epochs = 3}}.with(ProgressBar{}, CsvLogger{"runs"}, TensorBoardLogger{"runs"});
  const FitResult result = trainer.fit(model, train, val);
  const double f1 = result.metrics.at("val_f1");
  // [/loggers]
  CHECK(f1 > 0.8);
  CHECK(support::column_of("runs/lightning_logs/version_0", "val_f1").size() == 3);
  CHECK(support::events_with("runs/lightning_logs/version_0", "val_f1").size() == 3);
}

TEST_CASE_METHOD(Project, "the guides' options do what they say", "[docs]") {
  Classifier model;
  SECTION("accumulation") {
    // [accumulate]
    Trainer<> trainer{{.accumulate_grad_batches = 4, .gradient_clip_val = 1.0, .max_epochs = 3}};
    // [/accumulate]
    CHECK(trainer.fit(model, train, val).global_step == 3 * 20 / 4);
  }
  SECTION("a quick run") {
    // [fast-dev-run]
    Trainer<> trainer{{.fast_dev_run = 1}};
    const FitResult result = trainer.fit(model, train, val);
    // [/fast-dev-run]
    CHECK(result.global_step == 1);
  }
  SECTION("a bad batch") {
    // [on-non-finite]
    Trainer<> trainer{{.max_epochs = 3, .on_non_finite = NonFinite::skip}};
    // [/on-non-finite]
    const auto [inputs, labels] = draw(64);
    inputs[0].fill_(NAN);
    trainer.fit(model, TensorLoader{Batch{inputs, labels}, {.batch_size = 32}}, val);
    CHECK(model.net->weight.isfinite().all().item<bool>());
  }
}

TEST_CASE_METHOD(Project, "the guide to a loop of one's own trains and saves", "[docs]") {
  Classifier model;
  const auto simulate = [] { return draw(32); };
  // [own-loop]
  Trainer<> trainer{{.max_steps = 100}};
  auto run = trainer.start(model);
  while (!run.should_stop()) {
    const Batch batch = simulate();
    run.step(batch);
  }
  run.save_checkpoint("final.ckpt");
  // [/own-loop]
  // [collect]
  State checkpoint = run.collect_checkpoint();
  checkpoint["note"] = "before the change of data";
  run.write_checkpoint("noted.ckpt", checkpoint);
  // [/collect]
  CHECK(run.finish().stop_reason == StopReason::max_steps);
  CHECK(read_checkpoint("final.ckpt").at("global_step").as<int>() == 100);
  CHECK(read_checkpoint("noted.ckpt").contains("note"));

  // [to-python]
  save_weights(model, "model.pt");
  save_weights(model, "model.safetensors");
  // [/to-python]
  for (const char* name : {"model.pt", "model.safetensors"}) {
    CHECK(read_weights(name)["net.weight"].equal(model.net->weight));
  }
}

struct Network : Module {
  torch::nn::Linear body = register_module("body", torch::nn::Linear(4, 4));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4, 4));

  Tensor training_step(const Batch& batch) { return cross_entropy(head(body(get<0>(batch))), get<1>(batch)); }
  auto configure_optimizers() { return optim::AdamW{parameters(), {.lr = 0.1}}; }
};

TEST_CASE_METHOD(Project, "the guide to fine-tuning trains only what is not frozen", "[docs]") {
  const Network published;
  save_weights(published, "model.safetensors");
  // [fine-tune]
  Network model;
  load_weights(model, "model.safetensors");
  freeze(*model.body);
  Trainer<>{{.max_epochs = 3}}.fit(model, train);
  // [/fine-tune]
  CHECK(model.body->weight.equal(published.body->weight));
  CHECK_FALSE(model.head->weight.equal(published.head->weight));
}

TEST_CASE("the guide to data splits, generates and takes several loaders", "[docs]") {
  Classifier model;
  Trainer<> trainer{{.max_epochs = 1}};
  const auto [inputs, labels] = draw(1000);
  // [tensors]
  const auto [train_rows, val_rows] = random_split(std::tuple{inputs, labels}, {0.9, 0.1});
  const TensorLoader train{train_rows, {.batch_size = 64, .shuffle = true}};
  const TensorLoader val{val_rows, {.batch_size = 256}};
  trainer.fit(model, train, val);
  // [/tensors]

  // [several-loaders]
  const Metrics metrics = trainer.test(model, std::tie(train, val));
  // [/several-loaders]
  CHECK(metrics.at("rows/dataloader_idx_0") == 900);
  CHECK(metrics.at("rows/dataloader_idx_1") == 100);

  int batches = 0;
  const auto simulate = [&] {
    ++batches;
    return draw(8);
  };
  // [generate]
  Trainer<>{{.limit_train_batches = 10, .max_epochs = 3}}.fit(model, Generate{simulate});
  // [/generate]
  CHECK(batches == 30);
}

// [dataset]
struct NoisyPoints {
  std::size_t size() const { return 1000; }

  std::tuple<Tensor, std::int64_t> get(std::size_t index, torch::Generator& generator) const {
    const auto label = static_cast<std::int64_t>(index % 4);
    return {torch::eye(4)[label] + torch::randn({4}, generator), label};
  }
};
// [/dataset]

TEST_CASE_METHOD(Seeded, "the guide's dataset is loaded and augmented", "[docs]") {
  // [data-loader]
  const DataLoader train{NoisyPoints{}, {.batch_size = 64, .num_workers = 2, .shuffle = true}};
  // [/data-loader]
  std::int64_t sum = 0;
  for (const auto& [points, labels] : train) sum += labels.sum().item<std::int64_t>();
  CHECK(sum == 250L * (1 + 2 + 3));

  const Tensor images = torch::zeros({64, 8});
  // [transform]
  const auto add_noise = [](const Tensor& batch, torch::Generator& generator) {
    return batch + 0.1 * torch::randn(batch.sizes(), generator);
  };
  const TensorLoader augmented{images, {.batch_size = 64}, add_noise};
  // [/transform]
  CHECK_THAT((*augmented.begin()).std().item<double>(), Catch::Matchers::WithinAbs(0.1, 0.03));
}

// [manual]
struct Autoencoder : Module {
  static constexpr bool automatic_optimization = false;
  torch::nn::Linear encoder = register_module("encoder", torch::nn::Linear(4, 2));
  torch::nn::Linear decoder = register_module("decoder", torch::nn::Linear(2, 4));

  void training_step(const Tensor& inputs, auto& optimizers) {
    optimizers.backward(torch::mse_loss(decoder(encoder(inputs)), inputs));
    for (const int which : {0, 1}) {
      optimizers.step(which);
      optimizers.zero_grad(which);
    }
  }
  auto configure_optimizers() {
    return std::tuple{optim::Adam{encoder->parameters(), {.lr = 0.01}}, optim::SGD{decoder->parameters(), {.lr = 0.1}}};
  }
};
// [/manual]

TEST_CASE_METHOD(Seeded, "the guide's manual step updates both parts", "[docs]") {
  Autoencoder model;
  const Tensor inputs = torch::randn({16, 4});
  const auto gradients = torch::autograd::grad({torch::mse_loss(model.decoder(model.encoder(inputs)), inputs)},
                                               {model.encoder->bias, model.decoder->bias});
  const Tensor by_adam = model.encoder->bias - 0.01 * gradients[0] / (gradients[0].abs() + 1e-8);
  const Tensor by_sgd = model.decoder->bias - 0.1 * gradients[1];
  Trainer<>{{.max_steps = 1}}.fit(model, std::vector{inputs});
  CHECK(model.encoder->bias.allclose(by_adam, 1e-5, 1e-6));
  CHECK(model.decoder->bias.allclose(by_sgd, 1e-5, 1e-6));
}

TEST_CASE_METHOD(Project, "a hand-written loop learns in mixed precision", "[docs]") {
  torch::nn::Linear model{4, 4};
  optim::Adam optimizer{model->parameters(), {.lr = 0.1}};
  // [standalone]
  StandalonePrecision precision{Fp16Mixed{}, *model};
  for (const Batch& batch : train) {
    const auto [inputs, labels] = precision.convert_input(batch);
    Tensor loss;
    {
      [[maybe_unused]] const auto scope = precision.forward_context();
      loss = cross_entropy(model(inputs), labels);
    }
    optimizer.zero_grad();
    precision.backward(loss);
    precision.optimizer_step(optimizer);
  }
  // [/standalone]
  const auto [inputs, labels] = draw(1000);
  CHECK(metrics::accuracy(model(inputs), labels).value() > 0.7);
}

}  // namespace

}  // namespace snippets_test
