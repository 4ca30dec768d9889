#include "support/pch.hpp"

#include <nlohmann/json.hpp>
#include <range/v3/view/transform.hpp>
#include <range/v3/view/zip.hpp>

#include <fulmen/fulmen.hpp>

#include "support/line.hpp"

namespace sources_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Numbers = std::vector<std::int64_t>;
using Table = std::vector<Numbers>;

Numbers numbers(const torch::Tensor& tensor) {
  const auto flat = tensor.to(torch::kLong).flatten().contiguous();
  return {flat.const_data_ptr<std::int64_t>(), flat.const_data_ptr<std::int64_t>() + flat.numel()};
}

Table table_of(auto&& batches) {
  Table table;
  for (const torch::Tensor& batch : batches) table.push_back(numbers(batch));
  return table;
}

TEST_CASE("TensorLoader cuts the rows into batches that it does not share with the data", "[data]") {
  const auto rows = torch::arange(5);
  const TensorLoader loader{rows, {.batch_size = 2}};
  STATIC_CHECK((ranges::input_range<decltype(loader)> && std::ranges::sized_range<decltype(loader)>));
  for (const auto& batch : loader) batch.zero_();
  CHECK(loader.size() == 3);
  CHECK(table_of(loader) == Table{{0, 1}, {2, 3}, {4}});
  CHECK(table_of(loader.batches({.first_batch = 2})) == Table{{4}});
  CHECK(table_of(loader.batches({.first_batch = 9})).empty());
  CHECK(table_of(TensorLoader{rows, {.batch_size = 2, .drop_last = true}}) == Table{{0, 1}, {2, 3}});
  CHECK(table_of(loader.batches({.rank = 1, .world_size = 2})) == Table{{1, 3}});
  CHECK(table_of(loader.batches({.pad = true, .rank = 1, .world_size = 2})) == Table{{1, 3}, {0}});
}

TEST_CASE("a shuffle is new each epoch, keeps rows together and leaves the global generator alone", "[data]") {
  const auto rows = torch::arange(50);
  const auto make = [&] { return TensorLoader{std::pair{rows, -rows}, {.batch_size = 50, .shuffle = true}}; };
  seed_everything(3);
  const auto loader = make();
  const auto state = at::detail::getDefaultCPUGenerator().get_state();
  const auto [first, negated] = *loader.begin();
  const auto second = (*loader.begin()).first;
  CHECK(at::detail::getDefaultCPUGenerator().get_state().equal(state));
  CHECK(std::get<0>(first.sort()).equal(rows));
  CHECK(negated.equal(-first));
  CHECK_FALSE((first.equal(rows) || first.equal(second)));
  CHECK((*loader.batches({.epoch = 1}).begin()).first.equal(second));
  CHECK_FALSE((*make().begin()).first.equal(first));
  seed_everything(3);
  CHECK((*make().begin()).first.equal(first));
}

TEST_CASE("tensors that are passed through std::tie stay as they are", "[data]") {
  auto rows = torch::arange(4);
  const TensorLoader loader{std::tie(rows), {.batch_size = 2}};
  CHECK(numbers(std::get<0>(*loader.begin())) == Numbers{0, 1});
  CHECK(numbers(std::get<0>(map_tensors(std::tie(rows), std::negate{}))) == Numbers{0, -1, -2, -3});
  CHECK(numbers(rows) == Numbers{0, 1, 2, 3});
}

TEST_CASE("TensorLoader names what is wrong with its arguments", "[data]") {
  CHECK_THAT(support::message_of([] { TensorLoader{torch::ones(2), {.batch_size = 0}}; }),
             ContainsSubstring("batch_size must be at least 1, got 0"));
  CHECK_THAT(support::message_of([] { TensorLoader{std::pair{torch::ones(2), torch::ones(3)}}; }),
             ContainsSubstring("equally many rows, got 2 and 3"));
  CHECK_THAT(support::message_of([] { TensorLoader{torch::Tensor{}}; }), ContainsSubstring("no tensor with rows"));
}

// [own-batch]
struct Sample {
  torch::Tensor image;
  std::map<std::string, torch::Tensor> targets;
  std::string source;

  friend auto batch_members(Sample& sample) { return std::tie(sample.image, sample.targets); }
};
// [/own-batch]

TEST_CASE("one traversal reaches the tensors of any nesting, and casts only floating ones", "[data]") {
  const auto value = [](int number) {
    return torch::full({3}, number, number % 2 == 0 ? torch::kFloat : torch::kLong);
  };
  std::tuple batch{7,
                   torch::Tensor{},
                   std::vector{Sample{value(0), {{"a", value(1)}, {"b", value(2)}}, "text"}},
                   std::array{std::optional{value(3)}, std::optional<torch::Tensor>{}},
                   torch::data::Example<>{value(4), value(5)},
                   std::variant<int, torch::Tensor>{value(6)},
                   std::vector{true, false},
                   nlohmann::json(1)};
  fulmen::detail::cast_batch(batch, torch::kDouble);
  const auto halves = std::vector{fulmen::detail::slice_batch(batch, 0, 1), fulmen::detail::slice_batch(batch, 1, 2)};
  const auto whole = fulmen::detail::concatenate_batches(halves);
  int count = 0;
  for_each_tensor(whole, [&](const torch::Tensor& tensor) {
    CHECK(numbers(tensor) == Numbers(3, count));
    CHECK(tensor.scalar_type() == (count++ % 2 == 0 ? torch::kDouble : torch::kLong));
  });
  CHECK(count == 7);
  CHECK(batch_size(halves[1]) == 2);
  CHECK(std::get<2>(whole)[0].source == "text");
}

/// Notes the first tensor of each batch, of whatever type.
struct Reader : Module {
  torch::Tensor weight = register_parameter("weight", torch::zeros(1));
  Table seen;
  std::vector<std::size_t> outputs_per_loader;

  torch::Tensor forward(const torch::Tensor& batch) { return batch + 100; }
  torch::Tensor training_step(const auto& batch) {
    const std::size_t before = seen.size();
    for_each_tensor(batch, [&](const torch::Tensor& tensor) {
      if (seen.size() == before) seen.push_back(numbers(tensor));
    });
    return -weight.sum();
  }
  std::optional<int> validation_step(const torch::Tensor&, std::int64_t index, std::int64_t) {
    return index == 1 ? std::nullopt : std::optional{1};
  }
  void validation_epoch_end(const std::vector<std::vector<int>>& outputs) {
    for (const auto& loader : outputs) outputs_per_loader.push_back(loader.size());
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 1}}; }
};

Table read(auto&& source, const TrainerOptions& options) {
  Reader model;
  Trainer<>{options}.fit(model, source);
  return model.seen;
}

TEST_CASE("fit reshuffles a TensorLoader, anew for each fit, and through views", "[data]") {
  const TensorLoader loader{torch::arange(30), {.batch_size = 30, .shuffle = true}};
  const Table epochs = read(loader, {.max_epochs = 2});
  CHECK(epochs[0] != epochs[1]);
  CHECK(read(loader, {.max_epochs = 2}) != epochs);
  // [views]
  auto augmented = loader | ranges::views::transform([](const torch::Tensor& batch) { return batch.flip(0); });
  // [/views]
  Table flipped = read(augmented, {.max_epochs = 2});
  for (Numbers& batch : flipped) std::ranges::reverse(batch);
  CHECK(flipped == epochs);
}

TEST_CASE("a zip of containers trains, and is not changed by it", "[data]") {
  std::vector left{torch::tensor({1}), torch::tensor({2})};
  auto zipped = ranges::views::zip(left, left);
  STATIC_CHECK(std::is_same_v<fulmen::detail::BatchOf<decltype(zipped)>, std::pair<torch::Tensor, torch::Tensor>>);
  CHECK(read(zipped, {.max_steps = 3}) == Table{{1}, {2}, {1}});
}

TEST_CASE("data made on the fly is made only when needed, from the newest weights", "[data]") {
  Reader model;
  int calls = 0;
  Generate self_play{[&] {
    ++calls;
    return model.weight.detach().clone();
  }};
  Trainer<>{{.limit_train_batches = 3, .max_steps = 5}}.fit(model, self_play);
  CHECK(calls == 5);
  CHECK(model.seen == Table{{0}, {1}, {2}, {3}, {4}});
}

TEST_CASE("LibTorch's loader trains, also when epochs leave it with prefetches in flight", "[data]") {
  namespace data = torch::data;
  const auto loader = data::make_data_loader<data::samplers::SequentialSampler>(
      data::datasets::TensorDataset{torch::arange(40)}.map(data::transforms::Stack<data::TensorExample>{}),
      data::DataLoaderOptions{2}.workers(GENERATE(0, 2)));
  STATIC_CHECK((BatchSource<decltype(loader)> && !BatchSource<int> && !BatchSource<torch::Tensor>));
  CHECK(read(loader, {.limit_train_batches = 2, .max_epochs = 2}) == Table{{0, 1}, {2, 3}, {0, 1}, {2, 3}});
  CHECK(read(loader, {.max_epochs = 2}).size() == 40);
}

TEST_CASE("predict falls back on forward, and several loaders add a level to the outputs", "[data]") {
  Reader model;
  const std::vector loaders{TensorLoader{torch::arange(5), {.batch_size = 2}}, TensorLoader{torch::arange(1)}};
  Trainer<> trainer{{.limit_predict_batches = 2}};
  const auto predictions = trainer.predict(model, loaders);
  REQUIRE(predictions.size() == 2);
  CHECK(table_of(predictions[0]) == Table{{100, 101}, {102, 103}});
  CHECK(table_of(predictions[1]) == Table{{100}});
  trainer.validate(model, loaders);
  CHECK(model.outputs_per_loader == std::vector<std::size_t>{2, 1});
}

}  // namespace

}  // namespace sources_test
