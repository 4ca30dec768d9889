#include "support/pch.hpp"

#include <barrier>
#include <future>

#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/line.hpp"
#include "support/temp_dir.hpp"

namespace two_threads_test {

namespace {

namespace fs = std::filesystem;
using namespace fulmen;
using support::Batch;
using support::identical;

/// In its first step it waits for the other thread to be in its own, before and after it computes.
struct Meeter : support::Line {
  std::barrier<>* meeting = nullptr;
  std::set<torch::ScalarType> computed_in;

  torch::Tensor training_step(const Batch& batch) {
    if (meeting != nullptr) meeting->arrive_and_wait();
    computed_in.insert(torch::linear(std::get<0>(batch), weight, bias).scalar_type());
    if (meeting != nullptr) std::exchange(meeting, nullptr)->arrive_and_wait();
    auto value = loss(batch);
    log("loss", value, {.on_epoch = true});
    return value;
  }
  void validation_step(const Batch& batch) {
    log("val_loss", loss(batch));
    log("val_acc", metrics::accuracy(std::get<0>(batch), std::get<0>(batch).argmax(1)));
  }
  auto configure_optimizers() { return optim::AdamW{parameters(), {.lr = 0.01}}; }
  void teardown() {
    if (meeting != nullptr) meeting->arrive_and_drop();  // a fit that failed early must not hold up the other
  }
};

struct Traces {
  std::set<torch::ScalarType> computed_in;
  fs::path log_dir;
  std::string csv;
  State weights;
};

template <class Precision>
Traces fit(const fs::path& logs, const fs::path& checkpoints, std::barrier<>* meeting) {
  Meeter model;
  model.meeting = meeting;
  auto trainer = Trainer<Cpu, SingleDevice, Precision>{{.log_every_n_steps = 1, .max_epochs = 4}}.with(
      CsvLogger{logs}, TensorBoardLogger{logs}, CheckpointOnSignal{{.path = checkpoints / "signal.ckpt"}},
      ModelCheckpoint{{.dirpath = checkpoints, .monitor = "val_loss", .save_last = true}});
  trainer.fit(model, support::batches(25), support::batches(3));
  const fs::path log_dir = callback<CsvLogger>(trainer).log_dir();
  return {model.computed_in, log_dir, support::read_bytes(log_dir / "metrics.csv"),
          read_checkpoint(checkpoints / "last.ckpt").at("state_dict")};
}

TEST_CASE("two trainers on two threads compute, log and save what each does alone", "[hardening]") {
  const support::TempDir dir;
  std::barrier meeting{2};
  auto first = std::async(std::launch::async, fit<Bf16Mixed>, dir / "logs", dir / "mixed", &meeting);
  auto second = std::async(std::launch::async, fit<Fp32>, dir / "logs", dir / "plain", &meeting);
  const Traces mixed = first.get();
  const Traces plain = second.get();
  CHECK(mixed.computed_in == std::set{torch::kBFloat16});
  CHECK(plain.computed_in == std::set{torch::kFloat});
  CHECK(mixed.log_dir != plain.log_dir);
  CHECK(mixed.csv != plain.csv);

  const Traces mixed_alone = fit<Bf16Mixed>(dir / "alone", dir / "mixed alone", nullptr);
  const Traces plain_alone = fit<Fp32>(dir / "alone", dir / "plain alone", nullptr);
  CHECK(mixed.csv == mixed_alone.csv);
  CHECK(plain.csv == plain_alone.csv);
  CHECK(identical(mixed.weights, mixed_alone.weights));
  CHECK(identical(plain.weights, plain_alone.weights));
}

}  // namespace

}  // namespace two_threads_test
