#include "support/pch.hpp"

#include <fulmen/data/shard_loader.hpp>
#include <fulmen/formats/numpy/arrays.hpp>

#include "support/line.hpp"
#include "support/temp_dir.hpp"

namespace shard_loader_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using Ids = std::vector<std::int64_t>;

/// Files whose rows hold their own numbers.
std::vector<std::filesystem::path> files_of(const support::TempDir& dir, const Ids& sizes) {
  std::vector<std::filesystem::path> files;
  for (std::int64_t first = 0; const std::int64_t rows : sizes) {
    write_npy(files.emplace_back(dir / fmt::format("{}.npy", files.size())), torch::arange(first, first + rows));
    first += rows;
  }
  return files;
}

std::vector<Ids> ids_in(auto&& batches) {
  std::vector<Ids> all;
  for (const Tensor& batch : batches)
    all.emplace_back(batch.const_data_ptr<std::int64_t>(), batch.const_data_ptr<std::int64_t>() + batch.numel());
  return all;
}

TEST_CASE("A ShardLoader gives each row once, to one rank, and can start at any batch", "[data]") {
  std::mt19937 random{4};
  for (int round = 0; round < 40; ++round) {
    const support::TempDir dir;
    Ids sizes(1 + (random() % 7), 0);
    for (std::int64_t& size : sizes) size = static_cast<std::int64_t>(random() % 9);
    const std::int64_t total = std::reduce(sizes.begin(), sizes.end());
    const std::int64_t ranks = 1 + (round % 3);
    const ShardLoader loader{files_of(dir, sizes),
                             [](const auto& path) { return read_npy(path); },
                             {.batch_size = 1 + (random() % 12),
                              .files_at_once = 1 + (random() % 3),
                              .seed = round,
                              .shuffle = round % 4 != 0}};
    CAPTURE(round, sizes);
    Ids seen;
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      const auto whole = ids_in(loader.batches({.epoch = 2, .rank = rank, .world_size = ranks}));
      for (const Ids& batch : whole) seen.insert(seen.end(), batch.begin(), batch.end());
      const auto first = static_cast<std::int64_t>(random() % (whole.size() + 1));
      CHECK(ids_in(loader.batches({.epoch = 2, .first_batch = first, .rank = rank, .world_size = ranks})) ==
            std::vector(whole.begin() + first, whole.end()));
      std::int64_t padded = 0;
      for (const Ids& batch : ids_in(loader.batches({.pad = true, .rank = rank, .world_size = ranks})))
        padded += std::ssize(batch);
      CHECK(padded == (total + ranks - 1) / ranks);
    }
    Ids expected(static_cast<std::size_t>(total));
    std::iota(expected.begin(), expected.end(), 0);
    if (round % 4 != 0 || ranks > 1) std::ranges::sort(seen);
    CHECK(seen == expected);
  }
}

TEST_CASE("A ShardLoader mixes files anew in each epoch, and holds only a few", "[data]") {
  const support::TempDir dir;
  const auto files = files_of(dir, Ids(20, 50));
  const auto counted = std::make_shared<int>();
  std::int64_t most_held = 0;
  int loads = 0;
  const auto load = [&](const std::filesystem::path& path) {
    const Tensor rows = read_npy(path);
    ++loads;
    most_held = std::max(most_held, counted.use_count());
    return torch::from_blob(rows.data_ptr(), rows.sizes(), [rows, counted](void*) {}, rows.dtype());
  };
  const ShardLoader loader{files, load, {.batch_size = 40, .files_at_once = 3, .seed = 1, .shuffle = true}};
  const auto first = ids_in(loader);
  CHECK(loads == 40);
  CHECK(most_held == 3);
  CHECK(first.size() == loader.size());
  CHECK(first != ids_in(loader));
  std::set<std::int64_t> sources;
  for (const std::int64_t id : first.at(0)) sources.insert(id / 50);
  CHECK(sources.size() == 3);
  CHECK(*sources.rbegin() > 2);

  write_npy(files[3], torch::arange(7));
  CHECK_THROWS_WITH(ids_in(loader), ContainsSubstring("3.npy: it had 50 rows"));
  write_npy(files[3], torch::ones({7, 2}));
  CHECK_THROWS_WITH(ShardLoader(files, load), ContainsSubstring("3.npy is Float[2]"));
}

struct Regression : support::Line {
  Tensor training_step(const support::Batch& batch) { return loss(batch); }
  auto configure_optimizers() { return optim::Adam{parameters(), {.lr = 0.1}}; }
};

TEST_CASE("A fit on shards resumes exactly", "[data]") {
  const support::TempDir dir;
  std::vector<std::filesystem::path> files;
  for (int i = 0; i < 6; ++i) write_npy(files.emplace_back(dir / fmt::format("{}.npy", i)), torch::rand({50, 4}));
  const auto fit = [&](Regression& model, const char* folder, const RunOptions& options) {
    // [shards]
    const auto load = [](const std::filesystem::path& file) {
      const Tensor rows = read_npy(file, {.mapped = true});
      return std::tuple{rows.slice(1, 0, 3), rows.slice(1, 3)};
    };
    const ShardLoader loader{files, load, {.batch_size = 32, .shuffle = true}};
    // [/shards]
    Trainer<>{{.max_epochs = 2}}
        .with(ModelCheckpoint{
            {.dirpath = dir / folder, .every_n_train_steps = 7, .filename = "{step}", .save_top_k = -1}})
        .fit(model, loader, options);
  };
  Regression whole;
  fit(whole, "whole", {});
  Regression resumed;
  fit(resumed, "resumed", {.ckpt_path = dir / "whole/step=7.ckpt"});
  CHECK(support::distance(resumed, whole) == 0);
}

}  // namespace

}  // namespace shard_loader_test
