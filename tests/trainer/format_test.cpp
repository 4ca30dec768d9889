#include "support/pch.hpp"

#include "support/temp_dir.hpp"
#include "support/working_folder.hpp"

namespace format_test {

// version1_callbacks.ckpt is the last.ckpt of `fit` below after 5 steps, as the first release wrote it, but for a
// relative dirpath. Never write it anew. It holds what version1.ckpt does not: the state of each callback and precision
// that has one, a metric in the middle of its epoch, hyperparameters, and the state of one of LibTorch's optimizers.
// Each later versionN_callbacks.ckpt is the same in format N, and versionN_ranked.ckpt is the signed file that lay
// beside it.

namespace {

namespace fs = std::filesystem;

struct Model : fulmen::Module {
  Model() { save_hyperparameters({{"width", 1}}); }

  // Few enough bits that float16 rounds alike on every processor.
  torch::Tensor training_step(const torch::Tensor& x) {
    log("error", fulmen::metrics::mean_absolute_error(weight * x, 2 * x), {.on_epoch = true, .on_step = false});
    return (weight * x - 2 * x).abs().mean();
  }
  void validation_step(const torch::Tensor& /*x*/) { log("val_weight", weight); }
  auto configure_optimizers() { return torch::optim::SGD{parameters(), torch::optim::SGDOptions{0.125}.momentum(0.5)}; }

  torch::Tensor weight = register_parameter("weight", torch::zeros(1));
};

struct Outcome {
  fulmen::Metrics metrics;
  double weight;
  double loss_scale;
  std::vector<fulmen::RankedCheckpoint> best;
  fs::path csv_folder;
  fs::path tensorboard_folder;
};

Outcome fit(const fs::path& folder, std::int64_t max_steps, const std::optional<fs::path>& from = {}) {
  // The folders that the fixture records are relative.
  const support::WorkingFolder inside{folder};
  Model model;
  const fulmen::TensorLoader data{torch::arange(1.0, 7.0) / 4, {.batch_size = 2, .seed = 7, .shuffle = true}};
  auto trainer =
      fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Fp16Mixed>{
          {.max_steps = max_steps}, {}, {}, fulmen::Fp16Mixed{{.growth_interval = 2, .init_scale = 4}}}
          .with(fulmen::WeightAveraging{{.decay = 0.5}}, fulmen::CsvLogger{"csv"}, fulmen::TensorBoardLogger{"events"},
                fulmen::ModelCheckpoint{
                    {.mode = fulmen::Mode::max, .monitor = "val_weight", .save_last = true, .save_top_k = 2}});
  const auto result = trainer.fit(model, data, data, {.ckpt_path = from});
  return {result.metrics,
          model.weight.item<double>(),
          trainer.accelerator().precision().scale(),
          fulmen::callback<fulmen::ModelCheckpoint>(trainer).best_k_models(),
          fulmen::callback<fulmen::CsvLogger>(trainer).log_dir(),
          fulmen::callback<fulmen::TensorBoardLogger>(trainer).log_dir()};
}

TEST_CASE("The states of callbacks, precisions and metrics resume from each format version", "[checkpoint]") {
  const std::int64_t version = GENERATE(range(std::int64_t{1}, fulmen::checkpoint_format_version + 1));
  const fs::path fixture =
      fs::absolute(fmt::format(FULMEN_SOURCE_DIR "/tests/trainer/version{}_callbacks.ckpt", version));
  REQUIRE(fulmen::read_checkpoint(fixture).at("fulmen_format_version").as<std::int64_t>() == version);
  const support::TempDir unbroken;
  const support::TempDir resumed;
  const Outcome expected = fit(unbroken.path(), 6);
  fs::create_directories(resumed.path() / "csv/lightning_logs/version_0");
  fs::create_directories(resumed.path() / "events/lightning_logs/version_0");
  fs::create_directories(resumed.path() / "checkpoints");
  if (version == 1) {
    std::ofstream{resumed.path() / "checkpoints/epoch=0-step=3.ckpt"} << "only its name is ranked";
  } else {
    fs::copy_file(fixture.parent_path() / fmt::format("version{}_ranked.ckpt", version),
                  resumed.path() / "checkpoints/epoch=0-step=3.ckpt");
  }
  const Outcome got = fit(resumed.path(), 6, fixture);

  CHECK(fulmen::read_checkpoint(fixture).at("hyper_parameters").at("width").as<int>() == 1);
  CHECK(got.metrics == expected.metrics);
  CHECK(got.weight == expected.weight);
  CHECK(got.loss_scale == 4 * 2 * 2 * 2);
  REQUIRE(got.best.size() == 2);
  CHECK(got.best.front().score == expected.best.front().score);
  CHECK(got.best.back().score == expected.best.back().score);
  // A fresh run would move on to version_1.
  CHECK(got.csv_folder.filename() == "version_0");
  CHECK(got.tensorboard_folder.filename() == "version_0");
}

}  // namespace

}  // namespace format_test
