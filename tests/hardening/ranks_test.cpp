// With several ranks, no row, draw or shard is lost or counted twice.

#include "support/pch.hpp"

#include <fulmen/distributed.hpp>

#include "learner.hpp"
#include "support/file_size_limit.hpp"
#include "support/files.hpp"
#include "support/one_weight.hpp"
#include "support/ranks.hpp"
#include "support/temp_dir.hpp"

namespace ranks_test {

namespace {

namespace fs = std::filesystem;
using namespace fulmen;
using namespace hardening;
using Catch::Matchers::ContainsSubstring;

/// The ranks connect once.
Ddp<> ddp() {
  static const Gloo ranks;
  return Ddp<>{ranks};
}

auto fit(Setup& setup, const TrainerOptions& options, const std::optional<fs::path>& from = {}) {
  auto trainer = setup.trainer(options, ddp());
  trainer.fit(setup.model, setup.loader(), setup.held_out, {.ckpt_path = from});
  return trainer;
}

TEST_CASE("Each rank draws its own numbers in a run, and the same as the others around it", "[hardening]") {
  if (support::passed_on({2})) return;
  const auto draws = [](bool as_lightning) {
    Setup setup;
    std::array<torch::Tensor, 4> drawn{torch::rand({})};
    setup.model.starting = [&] { drawn[1] = torch::rand({}); };
    setup.model.after_backward = [&] { drawn[2] = torch::rand({}); };
    auto trainer = fit(setup, {.lightning_compatible = as_lightning, .max_steps = 1});
    drawn[3] = torch::rand({});
    return torch::stack(trainer.accelerator().all_gather(torch::stack(drawn)));
  };
  const torch::Tensor own = draws(false);
  CHECK(own[0].eq(own[1]).equal(torch::tensor({true, true, false, true})));
  CHECK(draws(false).equal(own));
  const torch::Tensor shared = draws(true);
  CHECK(shared[0].equal(shared[1]));
}

TEST_CASE("predict gives each rank all outputs, in order", "[hardening]") {
  if (support::passed_on({2, 3})) return;
  Setup setup;
  auto trainer = setup.trainer({}, ddp());
  for (const std::int64_t size : {1, 2, 8}) {
    const TensorLoader rows{numbered_rows(7), {.batch_size = size}};
    support::Batches batches;
    for (const Batch& batch : rows) batches.push_back(batch);
    for (const auto& outputs : {trainer.predict(setup.model, rows), trainer.predict(setup.model, batches)}) {
      std::int64_t next = 0;
      for (const auto& [targets, count] : outputs) {
        CHECK(count == std::min(size, 7 - next));
        CHECK(targets.flatten().equal(torch::arange(next, next + count, torch::kFloat)));
        next += count;
      }
      CHECK(next == 7);
    }
  }
}

TEST_CASE("A resume on another number of ranks loses no row of the buffers or of the epoch", "[hardening]") {
  if (!support::is_rank()) {
    for (const char* width : {"1", "20000"}) {
      support::Job job;
      for (const int ranks : {2, 2, 3, 1}) job.pass(ranks, width);
      std::vector<torch::Tensor> trained;
      for (const auto& file : fs::directory_iterator{job.folder() / "trained"})
        trained.push_back(read_weights(file)["rows"]);
      CHECK(std::get<0>(torch::cat(trained).sort()).equal(torch::arange(40, torch::kFloat)));
    }
    return;
  }
  const std::int64_t width = std::stoi(support::scenario());
  const fs::path folder = support::job_folder() / "checkpoints";
  const auto from = latest_checkpoint(folder);
  const int rank = ddp().global_rank();
  Setup setup;
  setup.replay.emplace(ReplayBufferOptions{.capacity = 40});
  if (!from) setup.replay->push(torch::arange(20, torch::kFloat).mul(2).add(rank).unsqueeze(1).expand({20, width}));
  if (!from) setup.model.own.push(torch::full(3, rank));
  setup.save({.dirpath = folder, .every_n_train_steps = 1});
  const std::int64_t step = from ? read_checkpoint(*from).at("global_step").as<int>() : 0;
  auto trainer = fit(
      setup, ddp().world_size() == 1 ? TrainerOptions{.max_epochs = 1} : TrainerOptions{.max_steps = step + 1}, from);
  save_weights({{"rows", torch::tensor(setup.model.rows)}},
               support::job_folder() / fmt::format("trained/{}-{}.pt", step, rank));

  const auto rows_of = [&](const ReplayBuffer<torch::Tensor>& buffer) {
    const auto rows = buffer.state_dict().at("rows").as<torch::Tensor>();
    return std::get<0>(torch::cat(trainer.accelerator().all_gather(rows.view({rows.size(0), -1}).select(1, 0))).sort());
  };
  CHECK(rows_of(*setup.replay).equal(torch::arange(40, torch::kFloat)));
  CHECK(rows_of(setup.model.own).equal(torch::tensor({0, 0, 0, 1, 1, 1})));
  const fs::path file = setup.saver->best_model_path();
  CHECK(exists(fs::path{file} += ".shards") == (width > 1 && ddp().world_size() > 1));
  if (rank == 0) CHECK(std::cmp_less(file_size(file), 100'000 + (setup.replay->size() * width * 4)));
}

TEST_CASE("Ranks that do not share the folder are refused before the first step", "[hardening]") {
  if (support::passed_on({2})) return;
  const support::TempDir own;
  Setup setup;
  setup.save({.dirpath = own.path()});
  CHECK_THROWS_WITH(fit(setup, {.max_epochs = 1}), ContainsSubstring("rank 1 does not see what rank 0 writes"));
  CHECK(setup.model.steps_begun == 0);
}

TEST_CASE("Shards that no checkpoint needs are removed", "[hardening]") {
  if (support::passed_on({2})) return;
  const fs::path folder = support::job_folder() / "saved";
  Setup setup;
  auto trainer = setup.trainer({}, ddp());
  auto run = trainer.start(setup.model);
  setup.model.own.push(torch::full({run.is_global_zero() ? 2 : 1, 300'000}, run.global_rank(), torch::kFloat));
  for (const char* name : {"killed.ckpt", "renamed.ckpt"}) run.save_checkpoint(folder / name);
  {
    const support::FileSizeLimit room_for_shards_only{2'000'000};
    CHECK_THROWS_AS(run.write_checkpoint(folder / "full.ckpt", run.collect_checkpoint()), IoError);
  }
  if (run.is_global_zero()) {
    fs::remove(folder / "killed.ckpt");
    fs::rename(folder / "renamed.ckpt", folder / "kept.ckpt");
  }
  run.save_checkpoint(folder / "next.ckpt");
  CHECK(support::names_in(folder) ==
        std::set<std::string>{"kept.ckpt", "next.ckpt", "next.ckpt.shards", "renamed.ckpt.shards"});
}

}  // namespace

}  // namespace ranks_test
