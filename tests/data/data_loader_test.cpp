#include "support/pch.hpp"

#include <atomic>
#include <numeric>
#include <set>

#include <fulmen/data/data_loader.hpp>
#include <fulmen/data/generate.hpp>
#include <fulmen/data/random_split.hpp>
#include <fulmen/data/tensor_loader.hpp>
#include <fulmen/module.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/trainer.hpp>

#include "support/files.hpp"
#include "support/run_program.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace data_loader_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using fulmen::DataLoader;
using torch::Tensor;
using Numbers = std::vector<std::int64_t>;

/// Sample `i` is `i` and a random number. It counts the worker threads that are alive and have used it.
struct Noisy {
  std::size_t length = 23;
  std::optional<std::size_t> unreadable{};
  std::thread::id owner = std::this_thread::get_id();
  static inline std::atomic<int> workers = 0;
  static inline std::atomic<int> compute_threads = 0;

  std::size_t size() const { return length; }

  std::tuple<std::size_t, Tensor> get(std::size_t index, torch::Generator& generator) const {
    if (std::this_thread::get_id() != owner) {
      struct Worker {
        Worker() { ++workers; }
        ~Worker() { --workers; }
      };
      thread_local const Worker worker;
      compute_threads = torch::get_num_threads();
    }
    if (index == unreadable) throw std::domain_error{"the file is damaged"};
    return {index, torch::randint(1 << 30, {}, generator)};
  }
};

/// One member of every batch, joined.
template <std::size_t Member = 0>
Numbers column(auto&& batches) {
  Numbers numbers;
  for (const auto& batch : batches) {
    const Tensor& values = std::get<Member>(batch);
    for (std::int64_t row = 0; row < values.size(0); ++row) numbers.push_back(values[row].item<std::int64_t>());
  }
  return numbers;
}

Numbers sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

Numbers up_to(std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

struct Squares : torch::data::Dataset<Squares> {
  torch::data::Example<> get(std::size_t index) override {
    const Tensor number = torch::tensor(static_cast<std::int64_t>(index));
    return {number, number * number};
  }
  std::optional<std::size_t> size() const override { return 5; }
};

struct Point {
  Tensor position, speed;
  friend auto batch_members(Point& point) { return std::tie(point.position, point.speed); }
};

using Batch = std::tuple<Tensor, Tensor>;

/// Its weights depend on the samples, their order, their noise and dropout.
struct Learner : fulmen::Module {
  Tensor weight = register_parameter("weight", torch::ones({8}));
  std::vector<Batch> seen;
  int most_workers = 0;
  int validations = 0;

  Tensor training_step(const Batch& batch) {
    seen.push_back(batch);
    most_workers = std::max(most_workers, Noisy::workers.load());
    const auto& [index, noise] = batch;
    return (torch::dropout(weight, 0.5, true) * (index + noise.remainder(7)).unsqueeze(1)).sin().mean();
  }
  void validation_step(const Batch& /*batch*/) { ++validations; }
  auto configure_optimizers() { return fulmen::optim::Adam{parameters(), {.lr = 0.1}}; }
};

/// Saves as `<step>.ckpt` after every n-th update.
struct SaveEvery {
  std::int64_t steps;
  std::filesystem::path folder;

  void on_train_batch_end(auto& run) const {
    if (run.global_step() % steps == 0) run.save_checkpoint(folder / fmt::format("{}.ckpt", run.global_step()));
  }
};

}  // namespace

TEST_CASE("DataLoader gives the same batches at any number of workers, and new ones each epoch", "[data]") {
  const DataLoader alone{Noisy{}, {.batch_size = 4, .seed = 5, .shuffle = true}};
  const DataLoader helped{Noisy{}, {.batch_size = 4, .num_workers = GENERATE(1, 3), .seed = 5, .shuffle = true}};
  const Numbers order = column(alone.batches({}));
  const Numbers noise = column<1>(alone.batches({}));
  CHECK(alone.size() == 6);
  CHECK(order != up_to(23));
  CHECK(sorted(order) == up_to(23));
  CHECK(std::set(noise.begin(), noise.end()).size() == 23);
  CHECK(column(helped) == order);
  CHECK(column(helped) != order);
  CHECK(column<1>(helped.batches({})) == noise);
  CHECK(sorted(column<1>(helped.batches({.epoch = 1}))) != sorted(noise));
  CHECK(column<1>(helped.batches({.first_batch = 2})) == Numbers(noise.begin() + 8, noise.end()));
  CHECK(helped.batches({.first_batch = 9}).empty());
  auto skipping = helped.batches({}).begin();
  CHECK(std::get<0>(*skipping)[0].item<std::int64_t>() == order[0]);
  CHECK(std::get<0>(*++ ++skipping)[0].item<std::int64_t>() == order[8]);
}

TEST_CASE("DataLoader shares rows and their randomness among ranks", "[data]") {
  const DataLoader loader{Noisy{}, {.batch_size = 4, .num_workers = 2, .shuffle = true}};
  const Numbers noise = column<1>(loader.batches({}));
  for (std::size_t rank = 0; rank < 3; ++rank) {
    Numbers expected;
    for (std::size_t place = rank; place < noise.size(); place += 3) expected.push_back(noise[place]);
    CHECK(column<1>(loader.batches({.rank = rank, .world_size = 3})) == expected);
    CHECK(column(loader.batches({.pad = true, .rank = rank, .world_size = 3})).size() == 8);
  }
  CHECK(column(DataLoader{Noisy{}, {.batch_size = 4, .drop_last = true}}) == up_to(20));
  CHECK(column(DataLoader{Noisy{.length = 0}, {.num_workers = 2}}).empty());
}

TEST_CASE("a sample's exception arrives in its turn with its index, and no worker is left", "[data]") {
  const DataLoader loader{Noisy{.unreadable = 13}, {.batch_size = 4, .num_workers = GENERATE(0, 2)}};
  int delivered = 0;
  try {
    for ([[maybe_unused]] const auto& batch : loader) ++delivered;
    FAIL("nothing was thrown");
  } catch (const fulmen::SampleError& error) {
    CHECK(error.what() == std::string{"[DataLoader] sample 13: the file is damaged"});
    CHECK(error.indices() == std::vector<std::size_t>{13});
    CHECK_THROWS_AS(std::rethrow_if_nested(error), std::domain_error);
  }
  CHECK(delivered == 3);
  CHECK(Noisy::workers == 0);
  for ([[maybe_unused]] const auto& batch : loader) {
    CHECK((Noisy::workers > 0) == (loader.options().num_workers > 0));
    break;
  }
  CHECK(Noisy::workers == 0);
}

TEST_CASE("weighted sampling follows the weights", "[data]") {
  const std::vector<std::tuple<int>> data{{0}, {1}, {2}, {3}};
  const std::vector<double> weights{0, 1, 6, 3};
  Numbers draws;
  if (GENERATE(true, false)) {
    draws = column(DataLoader{data, {.batch_size = 500, .num_samples = 2000, .seed = 1, .weights = weights}});
  } else {  // without replacement, the first of an epoch is drawn in the same way
    const DataLoader loader{data,
                            {.batch_size = 3, .num_samples = 3, .replacement = false, .seed = 1, .weights = weights}};
    CHECK(sorted(column(loader)) == Numbers{1, 2, 3});
    while (draws.size() < 2000) draws.push_back(column(loader).front());
  }
  REQUIRE(draws.size() == 2000);
  for (std::size_t row = 0; row < weights.size(); ++row) {
    const double chance = weights[row] / 10;
    const double deviation = std::sqrt(2000 * chance * (1 - chance));
    CHECK_THAT(static_cast<double>(std::ranges::count(draws, static_cast<std::int64_t>(row))),
               WithinAbs(2000 * chance, 4 * deviation));
  }
}

TEST_CASE("nested samples are collated part by part", "[data]") {
  using Sample = std::tuple<Point, std::pair<float, bool>, std::map<std::string, std::vector<int>>,
                            std::array<Tensor, 1>, std::string>;
  const auto sample = [](int n, const char* name) {
    return Sample{{torch::full({3}, n), torch::full({}, -n)},
                  {n / 2.0, n > 1},
                  {{"ids", {n, n + 10}}},
                  {torch::full({1}, n)},
                  name};
  };
  const auto [points, pairs, maps, arrays, names] =
      fulmen::default_collate(std::vector{sample(1, "a"), sample(2, "b")});
  CHECK(points.position.equal(torch::tensor({{1, 1, 1}, {2, 2, 2}})));
  CHECK(points.speed.equal(torch::tensor({-1, -2})));
  CHECK(pairs.first.equal(torch::tensor({0.5F, 1.0F})));
  CHECK(pairs.second.equal(torch::tensor({false, true})));
  CHECK(maps.at("ids").equal(torch::tensor({{1, 11}, {2, 12}})));
  CHECK(maps.at("ids").scalar_type() == torch::kLong);
  CHECK(arrays.at(0).equal(torch::tensor({{1}, {2}})));
  CHECK(names == std::vector<std::string>{"a", "b"});
}

TEST_CASE("ragged samples need a collate function", "[data]") {
  const std::vector<Tensor> sentences{torch::tensor({1, 2, 3}), torch::tensor({4})};
  CHECK_THROWS_WITH(*DataLoader(sentences, {.batch_size = 2}).begin(),
                    ContainsSubstring("the batch of samples 0, 1: stack expects"));
  // [collate]
  const auto pad = [](const std::vector<torch::Tensor>& samples) {
    return torch::nn::utils::rnn::pad_sequence(samples, /*batch_first=*/true);
  };
  const DataLoader loader{std::ref(sentences), {.batch_size = 2}, pad};
  // [/collate]
  CHECK((*loader.begin()).equal(torch::tensor({{1, 2, 3}, {4, 0, 0}})));
}

TEST_CASE("DataLoader takes LibTorch's datasets, plain, mapped and split", "[data]") {
  const auto first_batch = [](auto dataset) -> torch::data::Example<> {
    return *DataLoader{std::move(dataset), {.batch_size = 5, .num_workers = 1}}.begin();
  };
  const Tensor squares = torch::tensor({0, 1, 4, 9, 16});
  const auto stacked = Squares{}.map(torch::data::transforms::Stack<>{});
  const auto negate = [](const torch::data::Example<>& example) {
    return torch::data::Example<>{example.data, -example.target};
  };
  CHECK(first_batch(Squares{}).target.equal(squares));
  CHECK(first_batch(stacked).target.equal(squares));
  CHECK(first_batch(Squares{}.map(torch::data::transforms::Lambda<torch::data::Example<>>{negate}))
            .target.equal(-squares));
  const auto [some, rest] = fulmen::random_split(stacked, {3, 2});
  CHECK(first_batch(rest).data.equal(torch::tensor(rest.indices())));
  CHECK((*DataLoader{torch::data::datasets::TensorDataset{squares}, {.batch_size = 5}}.begin()).data.equal(squares));
}

TEST_CASE("random_split gives disjoint parts of the lengths that PyTorch gives", "[data]") {
  const auto [train, val, test] = fulmen::random_split(Noisy{}, {0.5, 0.25, 0.25}, {.seed = 3});
  CHECK(std::array{train.size(), val.size(), test.size()} == std::array<std::size_t, 3>{12, 6, 5});
  Numbers all;
  for (const auto& part : {train, val, test}) std::ranges::copy(column(DataLoader{part}), std::back_inserter(all));
  CHECK(all != up_to(23));
  CHECK(sorted(all) == up_to(23));

  const auto [most, few] =
      fulmen::random_split(std::tuple{torch::arange(23), -torch::arange(23)}, {18, 5}, {.seed = 3});
  CHECK(std::get<0>(few).equal(torch::tensor(test.indices())));
  CHECK(std::get<1>(most).equal(-std::get<0>(most)));
  CHECK_THROWS_WITH(fulmen::random_split(Noisy{}, {20, 5}), ContainsSubstring("sum to the 23 samples"));
  CHECK_THROWS_WITH(fulmen::random_split(Noisy{}, {1.5, -0.5}), ContainsSubstring("got [1.5, -0.5]"));
}

TEST_CASE("DataLoader names a bad option", "[data]") {
  const auto make = [](fulmen::DataLoaderOptions options) {
    return DataLoader{Noisy{.length = 2}, std::move(options)};
  };
  CHECK_THROWS_WITH(make({.batch_size = 0}), ContainsSubstring("batch_size must be from 1"));
  CHECK_THROWS_WITH(make({.num_workers = -1}), ContainsSubstring("num_workers must be from 0 to 1024, got -1"));
  CHECK_THROWS_WITH(make({.prefetch_factor = 0}), ContainsSubstring("prefetch_factor"));
  CHECK_THROWS_WITH(make({.num_samples = 5}), ContainsSubstring("num_samples needs weights"));
  CHECK_THROWS_WITH(make({.weights = {1}}), ContainsSubstring("each of the 2 samples, got 1"));
  CHECK_THROWS_WITH(make({.weights = {1, std::nan("")}}), ContainsSubstring("finite and at least 0, got nan"));
  CHECK_THROWS_WITH(make({.weights = {0, 0}}), ContainsSubstring("positive, finite sum"));
  CHECK_THROWS_WITH(make({.replacement = false, .weights = {0, 1}}),
                    ContainsSubstring("at most the 1 positive weights"));
  const support::Warnings warnings;
  CHECK(std::get<1>(*make({.pin_memory = true}).begin()).is_pinned() == torch::cuda::is_available());
  CHECK(support::Warnings::messages().empty() == torch::cuda::is_available());
}

TEST_CASE("a TensorLoader's transform draws anew for each batch, epoch and rank, and again after a seek", "[data]") {
  const auto add_noise = [](const torch::Tensor& batch, torch::Generator& generator) {
    return std::tuple{batch, batch + torch::randint(1 << 30, batch.sizes(), generator)};
  };
  const fulmen::TensorLoader loader{torch::zeros({6}), {.batch_size = 2}, add_noise};
  const Numbers noise = column<1>(loader.batches({}));
  CHECK(column<1>(loader.batches({.first_batch = 1})) == Numbers(noise.begin() + 2, noise.end()));
  std::set<std::int64_t> all{noise.begin(), noise.end()};
  for (const auto value : column<1>(loader.batches({.epoch = 1}))) all.insert(value);
  for (const auto value : column<1>(loader.batches({.rank = 1, .world_size = 2}))) all.insert(value);
  CHECK(all.size() == 15);
  CHECK(column(fulmen::TensorLoader{torch::arange(3), {}, [](const Tensor& batch) { return std::tuple{-batch}; }}) ==
        Numbers{0, -1, -2});
}

TEST_CASE("resuming inside an epoch, with loader threads and in a new process, is exact", "[data]") {
  const auto train = [](Learner& model, const std::filesystem::path& folder, fulmen::RunOptions options) {
    const DataLoader loader{Noisy{.length = 60}, {.batch_size = 3, .num_workers = 2, .shuffle = true}};
    fulmen::Trainer<>{{.max_epochs = 1}}.with(SaveEvery{7, folder}).fit(model, loader, std::move(options));
    return fulmen::State{{"rows", column(model.seen)},
                         {"noise", column<1>(model.seen)},
                         {"state_dict", {{"weight", model.weight.detach()}}}};
  };
  Learner model;
  if (const char* given = std::getenv("FULMEN_TEST_RESUME_IN")) {
    const std::filesystem::path folder = given;
    fulmen::seed_everything(2);
    fulmen::write_checkpoint(folder / "resumed", train(model, folder, {.ckpt_path = folder / "7.ckpt"}));
    SUCCEED("the parent compares");
    return;
  }
  const support::TempDir dir;
  fulmen::seed_everything(1);
  const fulmen::State whole = train(model, dir.path(), {});
  REQUIRE(support::run_program({"/usr/bin/env", "FULMEN_TEST_RESUME_IN=" + dir.path().string(),
                                std::filesystem::read_symlink("/proc/self/exe"),
                                "*with loader threads and in a new process*", "--out", dir / "child.log"}));
  const fulmen::State resumed = fulmen::read_checkpoint(dir / "resumed");
  for (const char* key : {"rows", "noise"}) {
    const auto all = whole.at(key).as<Numbers>();
    CHECK(resumed.at(key).as<Numbers>() == Numbers(all.begin() + 21, all.end()));
  }
  CHECK(resumed.at("state_dict").at("weight").as<Tensor>().equal(model.weight));
}

TEST_CASE("rows in their own order take no memory", "[data]") {
  struct Endless {
    [[nodiscard]] static std::size_t size() { return std::size_t{1} << 40; }
    [[nodiscard]] static std::int64_t get(std::size_t index) { return static_cast<std::int64_t>(index); }
  };
  const fulmen::Pass pass{.first_batch = std::int64_t{1} << 30, .rank = 1, .world_size = 2};
  const DataLoader loader{Endless{}, {.batch_size = 2}};
  CHECK((*loader.batches(pass).begin()).equal(torch::tensor({1, 3}) + (std::int64_t{1} << 32)));
  const fulmen::TensorLoader tensors{torch::ones({1}).expand({std::int64_t{1} << 40})};
  CHECK((*tensors.batches(pass).begin()).equal(torch::ones({1})));
}

TEST_CASE("workers stay between short epochs, and end with their loader", "[data]") {
  {
    const DataLoader loader{Noisy{}, {.batch_size = 4, .num_workers = 2}};
    const Numbers first = column(loader);
    for (int epoch = 0; epoch < 20; ++epoch) CHECK(column(loader) == first);
    CHECK(Noisy::workers <= 2);
  }
  CHECK(Noisy::workers == 0);
}

TEST_CASE("background loading keeps to the program's thread budget", "[data]") {
  const support::TempDir dir;
  const int before = torch::get_num_threads();
  torch::set_num_threads(2);
  Learner model;
  auto trainer = fulmen::Trainer<>{{.max_steps = 30}}.with(SaveEvery{100, dir.path()});
  trainer.fit(model, DataLoader{Noisy{}, {.num_workers = 3}});
  CHECK(Noisy::workers == 0);
  CHECK(model.most_workers >= 1);
  CHECK(model.most_workers <= 3);
  CHECK(Noisy::compute_threads == 2);
  CHECK(torch::get_num_threads() == 2);
  torch::set_num_threads(before);
}

TEST_CASE("data made on the fly sees the latest weights, and is asked for no batch too many", "[data]") {
  const support::TempDir dir;
  Learner model;
  std::vector<Tensor> weights_at_call;
  fulmen::Generate games{[&] {
    weights_at_call.push_back(model.weight.detach().clone());
    return Batch{torch::tensor({1}), torch::tensor({2})};
  }};
  auto trainer = fulmen::Trainer<>{{.max_steps = 100, .num_sanity_val_steps = 0, .val_check_interval = 25}}.with(
      SaveEvery{25, dir.path()});
  trainer.fit(model, games, std::vector<Batch>(1));
  REQUIRE(weights_at_call.size() == 100);
  CHECK(model.validations == 4);
  CHECK(support::names_in(dir.path()) == std::set<std::string>{"25.ckpt", "50.ckpt", "75.ckpt", "100.ckpt"});
  for (const std::size_t step : {25, 50, 75}) {
    const auto saved =
        fulmen::read_checkpoint(dir / fmt::format("{}.ckpt", step)).at("state_dict").at("weight").as<Tensor>();
    CHECK(weights_at_call[step].equal(saved));
    CHECK_FALSE(weights_at_call[step - 1].equal(saved));
  }
}

}  // namespace data_loader_test
