#include "support/pch.hpp"
// The precompiled header comes first.

#include <thread>

#include <fulmen/activations.hpp>
#include <fulmen/base/os/memory.hpp>
#include <fulmen/compile.hpp>
#include <fulmen/weights.hpp>

#include "fuzz/weights_index.hpp"
#include "support/file_size_limit.hpp"
#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/line.hpp"
#include "support/ranks.hpp"
#include "support/warnings.hpp"

namespace large_models_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using support::identical;
using support::names_in;
using support::read_bytes;
using support::write_bytes;
namespace fs = std::filesystem;

struct Tuned : Module {
  torch::nn::Sequential backbone = register_module("backbone", torch::nn::Sequential{});
  torch::nn::Linear head{nullptr};
  std::int64_t throws_at = -1;

  explicit Tuned(std::int64_t width = 8, int layers = 1, int seed = 1) {
    torch::manual_seed(seed);
    for (int layer = 0; layer < layers; ++layer) backbone->push_back(torch::nn::Linear{width, width});
    backbone->push_back(torch::nn::BatchNorm1d{width});
    head = register_module("head", torch::nn::Linear{width, 1});
  }

  torch::Tensor training_step(const torch::Tensor& x) {
    if (context().global_step() == throws_at) throw std::runtime_error{"bad batch"};
    return (head(backbone->forward(x)) - x.sum(1, true)).square().mean();
  }
  /// The second epoch is the best.
  void validation_step(const torch::Tensor& /*x*/) { log("distance", std::abs(context().current_epoch() - 1)); }
  auto configure_optimizers() { return optim::Adam{parameters(), {.lr = 0.01}}; }
};

std::vector<torch::Tensor> batches_of(std::int64_t width) {
  return torch::arange(12 * width, torch::kFloat).sin().view({3, 4, width}).unbind();
}

State weights_of(const torch::nn::Module& model) {
  return fulmen::detail::deep_copy(fulmen::detail::to_state(state_dict(model)));
}

auto trainer_with(const TrainerOptions& options, std::optional<ModelCheckpoint> saver = {},
                  std::optional<CheckpointOnException> rescuer = {}) {
  return Trainer<>{options}.with(std::move(saver), std::move(rescuer));
}

ModelCheckpoint keeping_last(const fs::path& folder) {
  return ModelCheckpoint{{.dirpath = folder, .save_last = true, .save_top_k = 0}};
}

/// Spoils one byte in the middle of the place where a checkpoint holds this tensor.
void damage(const fs::path& path, const State& tensor) {
  const auto values = tensor.as<torch::Tensor>();
  std::string bytes = read_bytes(path);
  const std::size_t place =
      bytes.find(std::string_view{static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  REQUIRE(place != std::string::npos);
  bytes[place + (values.nbytes() / 2)] ^= 1;
  write_bytes(path, bytes);
}

TEST_CASE("A save in the background holds its own step, and the fit waits for the last", "[checkpoint]") {
  const support::TempDir dir;
  for (const bool in_background : {false, true}) {
    Tuned model{256};
    const fs::path folder = dir / (in_background ? "background" : "at once");
    trainer_with({.max_epochs = 2}, ModelCheckpoint{{.dirpath = folder,
                                                     .every_n_train_steps = 1,
                                                     .filename = "{step}",
                                                     .in_background = in_background,
                                                     .mode = Mode::max,
                                                     .monitor = "step",
                                                     .save_last = true,
                                                     .save_top_k = 3}})
        .fit(model, batches_of(256));
    CHECK(names_in(folder) == std::set<std::string>{"last.ckpt", "step=4.ckpt", "step=5.ckpt", "step=6.ckpt"});
  }
  for (const std::string& name : names_in(dir / "at once")) {
    for (const char* part : {"state_dict", "optimizer_states", "global_step"})
      CHECK(identical(read_checkpoint(dir / "background" / name).at(part),
                      read_checkpoint(dir / "at once" / name).at(part)));
  }
}

TEST_CASE("A save that fails in the background is reported, and the earlier file stays", "[checkpoint]") {
  const support::TempDir dir;
  Tuned model{64};
  const auto data = batches_of(64);
  auto trainer = trainer_with(
      {},
      ModelCheckpoint{{.dirpath = dir.path(), .every_n_train_steps = 2, .filename = "{step}", .in_background = true}});
  auto run = trainer.start(model);
  for (const torch::Tensor& batch : data) run.step(batch);
  while (!exists(dir / "step=2.ckpt")) std::this_thread::yield();
  const support::FileSizeLimit full_disk{1000};
  run.step(data[0]);
  CHECK_THROWS_MATCHES((run.step(data[1]), run.finish()), IoError,
                       Catch::Matchers::MessageMatches(ContainsSubstring("step=4.ckpt")));
  CHECK(callback<ModelCheckpoint>(trainer)->best_model_path() == dir / "step=2.ckpt");
  CHECK(names_in(dir.path()) == std::set<std::string>{"step=2.ckpt"});
}

TEST_CASE("The best weights come back at the end, and an exception leaves a checkpoint", "[checkpoint]") {
  const support::TempDir dir;
  const auto data = batches_of(8);
  Tuned two_epochs;
  trainer_with({.max_epochs = 2}).fit(two_epochs, data, data);
  Tuned model;
  trainer_with({.max_epochs = 4},
               ModelCheckpoint{
                   {.dirpath = dir.path(), .in_background = true, .monitor = "distance", .restore_best_weights = true}})
      .fit(model, data, data);
  CHECK(identical(weights_of(model), weights_of(two_epochs)));

  Tuned failing;
  failing.throws_at = 4;
  const CheckpointOnException rescuer{{.path = dir / "exception.ckpt"}};
  CHECK_THROWS_WITH(trainer_with({.max_epochs = 2}, {}, rescuer).fit(failing, data, data), "bad batch");
  Tuned resumed{8, 1, /*seed=*/2};
  trainer_with({.max_epochs = 2}, {}, rescuer).fit(resumed, data, data, {.ckpt_path = dir / "exception.ckpt"});
  CHECK(identical(weights_of(resumed), weights_of(two_epochs)));
}

TEST_CASE("A damaged checkpoint leaves a large model as it was, and validate reads no optimizer state",
          "[checkpoint]") {
  const support::TempDir dir;
  const auto data = batches_of(1024);
  Tuned trained{1024, 2};
  trainer_with({.max_epochs = 1}, keeping_last(dir.path())).fit(trained, data);
  const RunOptions from{.ckpt_path = dir / "last.ckpt"};
  const State saved = read_checkpoint(dir / "last.ckpt");
  damage(dir / "last.ckpt", saved.at("optimizer_states").list().front().at("state").at("2").at("exp_avg_sq"));

  Tuned model{1024, 2, /*seed=*/2};
  const State before = weights_of(model);
  CHECK_THROWS_WITH(trainer_with({.max_epochs = 2}).fit(model, data, from), ContainsSubstring("fails its checksum"));
  CHECK(identical(weights_of(model), before));
  trainer_with({}).validate(model, data, from);
  CHECK(identical(weights_of(model), weights_of(trained)));

  damage(dir / "last.ckpt", saved.at("state_dict").at("head.weight"));
  Tuned other{1024, 2, /*seed=*/2};
  CHECK_THROWS_AS(trainer_with({}).validate(other, data, from), IoError);
  CHECK_THROWS_AS(load_weights(other, dir / "last.ckpt"), IoError);
  CHECK(identical(weights_of(other), before));
}

TEST_CASE("Loading needs no more memory than the run, its largest tensor and a tenth", "[checkpoint]") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  SKIP("A sanitizer keeps memory that has been freed.");
#endif
  constexpr std::int64_t width = 1024;
  constexpr int layers = 16;
  if (!support::is_rank()) {  // each peak needs a process of its own
    support::Job job;
    const auto growth = [&](const char* scenario) {
      job.pass(1, scenario, {{"MALLOC_MMAP_THRESHOLD_", "1000000"}});
      return std::stod(support::read_bytes(job.folder() / "growth"));
    };
    constexpr double largest = width * width * 4;
    const double fit = growth("fit");
    CHECK(fit > 4 * layers * largest);
    CHECK(growth("resume") < (fit * 1.1) + largest);
    const double validate = growth("validate");
    CHECK(growth("validate a checkpoint") < (validate * 1.1) + largest);
    return;
  }
  const auto before = fulmen::detail::resident_bytes().value();
  const std::string scenario = support::scenario();
  const auto data = batches_of(width);
  Tuned model{width, layers};
  const RunOptions from{.ckpt_path =
                            latest_checkpoint(scenario == "validate" ? "no such folder" : support::job_folder())};
  if (scenario == "fit") trainer_with({.max_epochs = 1}, keeping_last(support::job_folder())).fit(model, data);
  if (scenario == "resume") CHECK(trainer_with({.max_epochs = 2}).fit(model, data, from).global_step == 6);
  if (scenario.starts_with("validate")) CHECK(trainer_with({}).validate(model, data, from).contains("distance"));
  const std::string status = support::read_bytes("/proc/self/status");
  CHECK(std::ofstream{support::job_folder() / "growth"}
        << (std::stoll(status.substr(status.find("VmHWM:") + 6)) * 1024) - before);
}

TEST_CASE("A frozen backbone stands still, and a checkpoint can leave it out", "[checkpoint]") {
  const support::TempDir dir;
  const auto data = batches_of(256);
  const auto tuned = [](int seed = 1) {
    Tuned model{256, 1, seed};
    freeze(*model.backbone);
    return model;
  };
  Tuned whole = tuned();
  trainer_with({.max_epochs = 2}).fit(whole, data, data);
  CHECK(identical(weights_of(*whole.backbone), weights_of(*Tuned{256}.backbone)));
  CHECK_FALSE(identical(weights_of(*whole.head), weights_of(*Tuned{256}.head)));

  Tuned first = tuned();
  trainer_with({.max_epochs = 1, .save_frozen_weights = false}, keeping_last(dir.path())).fit(first, data, data);
  CHECK(file_size(dir / "last.ckpt") < 256 * 256 * 4 / 8);
  const RunOptions from{.ckpt_path = dir / "last.ckpt"};
  Tuned resumed = tuned();
  trainer_with({.max_epochs = 2}).fit(resumed, data, data, from);
  CHECK(identical(weights_of(resumed), weights_of(whole)));
  Tuned loaded = tuned();
  CHECK(load_weights(loaded, dir / "last.ckpt").empty());
  CHECK(identical(weights_of(loaded), weights_of(first)));
  Tuned other = tuned(/*seed=*/2);
  CHECK_THROWS_WITH(trainer_with({.max_epochs = 2}).fit(other, data, data, from),
                    ContainsSubstring("leaves out the frozen weight 'backbone.0.weight'"));

  // One that the run has changed is saved, though it is frozen.
  Tuned changed = tuned();
  auto trainer = trainer_with({.save_frozen_weights = false});
  auto run = trainer.start(changed);
  changed.backbone->parameters().front().data().add_(1);
  CHECK(run.collect_checkpoint().at("state_dict").contains("backbone.0.weight"));
  CHECK_FALSE(run.collect_checkpoint().at("state_dict").contains("backbone.0.bias"));
}

TEST_CASE("load_weights takes a file, an index or a folder, and renames", "[checkpoint]") {
  const support::TempDir dir;
  const Tuned source;
  std::array<Weights, 2> shards;
  nlohmann::json index;
  for (const auto& weight : state_dict(source)) {
    const bool is_head = weight.key().starts_with("head.");
    const std::string name = is_head ? "lm_" + weight.key() : "model.encoder" + weight.key().substr(8);
    shards.at(is_head ? 1 : 0).insert(name, *weight);
    index["weight_map"][name] = is_head ? "b.bin" : "a.safetensors";
  }
  save_weights(shards[0], dir / "a.safetensors");
  save_weights(shards[1], dir / "b.bin");
  const fs::path index_file = dir / "model.safetensors.index.json";
  write_bytes(index_file, "\xef\xbb\xbf" + index.dump(2));
  for (const fs::path& path : {dir.path(), index_file}) {
    Tuned model{8, 1, /*seed=*/2};
    // [load-weights]
    load_weights(model, path, {.rename = {{"encoder.", "backbone."}, {"lm_head.", "head."}}, .strip_prefix = "model."});
    freeze(*model.backbone);
    // [/load-weights]
    CHECK(identical(weights_of(model), weights_of(source)));
  }
  Tuned model{8, 1, /*seed=*/2};
  CHECK_THROWS_WITH(load_weights(model, dir.path()),
                    ContainsSubstring("'head.bias' is missing") && ContainsSubstring("strip_prefix"));
  CHECK(load_weights(*model.backbone, dir / "a.safetensors", {.strip_prefix = "model.encoder."}).empty());
  CHECK(load_weights(*model.head, dir.path(), {.strict = false, .strip_prefix = "lm_head."}).unexpected_keys.size() ==
        7);
  CHECK(identical(weights_of(model), weights_of(source)));
  CHECK_THROWS_WITH(load_weights(model, dir / "b.bin", {.rename = {{"lm_head.weight", "x"}, {"lm_head.bias", "x"}}}),
                    ContainsSubstring("would be the model's 'x'"));

  for (const std::string& outside :
       {std::string{"../a.safetensors"}, std::string{"x/../../a"}, (dir / "b.bin").string()}) {
    write_bytes(index_file, nlohmann::json{{"weight_map", {{"lm_head.bias", outside}}}}.dump());
    CHECK_THROWS_WITH(load_weights(model, index_file), ContainsSubstring("not within its folder"));
  }
  write_bytes(index_file, R"({"weight_map": {"other": "b.bin"}})");
  CHECK_THROWS_WITH(load_weights(model, index_file), ContainsSubstring("which lacks it"));
  fs::remove(index_file);
  fs::copy_file(dir / "a.safetensors", dir / "c.safetensors");
  CHECK_THROWS_WITH(load_weights(model, dir.path()), ContainsSubstring("Pass the one to load"));

  std::mt19937 random{5};
  for (int round = 0; round < 300; ++round) {
    std::string text = index.dump();
    text[random() % text.size()] = std::string_view{"./\"{}:,0\\"}.at(random() % 9);
    CHECK_NOTHROW(fuzz::weights_index(text));
  }
}

struct Deep : Module {
  torch::nn::Linear first = register_module("first", torch::nn::Linear{8, 8});
  torch::nn::Sequential block =
      register_module("block", torch::nn::Sequential{torch::nn::Linear{8, 8}, torch::nn::BatchNorm1d{8},
                                                     torch::nn::Dropout{0.3}, torch::nn::Tanh{}});
  bool recomputes = false;

  torch::Tensor training_step(const torch::Tensor& batch) {
    if (!recomputes) return block->forward(first(block->forward(batch))).to(torch::kFloat).square().mean();
    // [activations]
    const torch::Tensor hidden = checkpoint_activations(block, batch);
    // [/activations]
    const auto twice = [&](const torch::Tensor& x, int times) { return std::tuple{first(x), x.detach() * times}; };
    return checkpoint_activations(*block, std::get<0>(checkpoint_activations(twice, hidden, 2)))
        .to(torch::kFloat)
        .square()
        .mean();
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

TEST_CASE("Checkpointed activations give the same bits, with dropout, batch norm and autocast", "[trainer]") {
  const support::Warnings warnings;
  const auto trained = [](bool recomputes, auto trainer) {
    torch::manual_seed(1);
    Deep model;
    model.recomputes = recomputes;
    model.first->weight.register_hook([](const torch::Tensor& gradient) { return gradient * 2; });
    trainer.fit(model, batches_of(8));
    return State{{"weights", weights_of(model)}, {"next", torch::rand({1})}};
  };
  const Trainer<Cpu, SingleDevice, Bf16Mixed> mixed{{.max_epochs = 2}};
  CHECK(identical(trained(true, mixed), trained(false, mixed)));
  CHECK(identical(trained(true, Trainer<Cpu, Compiled, Bf16Mixed>{{.max_epochs = 2}}), trained(false, mixed)));
}

TEST_CASE("Checkpointed activations are not kept, and mistakes are named", "[trainer]") {
  const torch::Tensor x = torch::ones({3}, torch::requires_grad());
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> inner;
  const torch::Tensor y = checkpoint_activations(
      [&](const torch::Tensor& own) {
        const torch::Tensor between = own.exp();
        inner.push_back(between.storage().getWeakStorageImpl());
        return between.sin().sum();
      },
      x);
  CHECK(inner.front().expired());
  const torch::Tensor slope = torch::autograd::grad({y}, {x}, {}, true, /*create_graph=*/true)[0];
  CHECK(slope.allclose(x.exp() * x.exp().cos()));
  CHECK(torch::autograd::grad({slope.sum()}, {x})[0].allclose(slope - ((2 * x).exp() * x.exp().sin())));
  CHECK_THROWS_WITH(checkpoint_activations([&](const torch::Tensor& own) { return own.mul_(2) * x; }, torch::ones({3})),
                    ContainsSubstring("in place"));
}

struct Normalizer : torch::nn::Module {
  torch::Tensor weight = register_parameter("weight", torch::ones(1));
  torch::Tensor scale = register_buffer("scale", torch::ones(1));
  torch::Tensor forward(const torch::Tensor& x) { return x * weight / scale.mul_(0.5).add_(x.detach()).clone(); }
};

TEST_CASE("A block that reads and changes a buffer is computed again from its first value", "[large]") {
  Normalizer block;
  checkpoint_activations(block, torch::full({1}, 2.0)).backward();
  CHECK(block.weight.grad().item<float>() == 2 / 2.5F);
  CHECK(block.scale.item<float>() == 2.5F);
}

TEST_CASE("latest_checkpoint passes over a damaged optimizer, and an index decides between files", "[large]") {
  const support::TempDir dir;
  const support::Warnings warnings;
  for (const int step : {1, 2}) {
    const State optimizer{{"state", {{"0", {{"exp_avg", torch::full({8}, 'q', torch::kByte)}}}}}};
    write_checkpoint(dir / fmt::format("{}.ckpt", step), {{"epoch", 0},
                                                          {"global_step", step},
                                                          {"state_dict", State::Dict{}},
                                                          {"optimizer_states", State::List{optimizer}}});
    save_weights(Weights{{"weight", torch::full({1}, 1.0 * step)}, {"scale", torch::full({1}, 1.0 * step)}},
                 dir / fmt::format("{}.safetensors", step));
  }
  std::string bytes = support::read_bytes(dir / "2.ckpt");
  bytes.at(bytes.find("qqqqqqqq")) = 'r';
  write_bytes(dir / "2.ckpt", bytes);
  CHECK(latest_checkpoint(dir.path()) == dir / "1.ckpt");

  write_bytes(dir / "model.index.json", R"({"weight_map": {"weight": "2.safetensors", "scale": "1.safetensors"}})");
  Normalizer model;
  load_weights(model, dir / "model.index.json");
  CHECK((model.weight - model.scale).item<float>() == 1);
}

}  // namespace

}  // namespace large_models_test
