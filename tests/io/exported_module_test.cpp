#include "support/pch.hpp"

#include <fulmen/export_c.hpp>
#include <fulmen/exported_module.hpp>
#include <fulmen/formats/pt2/formula.hpp>

#include "export/machines.hpp"
#include "fuzz/exported.hpp"
#include "io/exported_files.hpp"
#include "support/files.hpp"

namespace exported_module_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using fulmen::ExportedModule;
using torch::Tensor;
using namespace exported_files;
using Batch = std::tuple<Tensor, Tensor>;

constexpr std::array names{"perceptron", "residual", "transformer", "lstm", "spectral", "unet"};

double distance(const Tensor& a, const Tensor& b) {
  REQUIRE(a.sizes() == b.sizes());
  return (a - b).abs().max().item<double>();
}

// [module]
struct Regressor : fulmen::Module {
  std::shared_ptr<fulmen::ExportedModule> network;

  explicit Regressor(const std::filesystem::path& file)
      : network{register_module("network", std::make_shared<fulmen::ExportedModule>(file))} {}

  torch::Tensor training_step(const Batch& batch) {
    const auto& [inputs, targets] = batch;
    return torch::mse_loss(network->forward(inputs), targets);
  }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.05, .momentum = 0.5}}; }
};
// [/module]

/// Takes Python's twenty steps, with its random numbers.
template <class Trainer>
std::shared_ptr<ExportedModule> trained(Trainer& trainer, const std::string& name, int bits, double tolerance) {
  CAPTURE(name, bits);
  const fulmen::Weights python = fulmen::read_weights(exported() / fmt::format("{}{}.safetensors", name, bits));
  Regressor model{exported() / (name + ".pt2")};
  auto run = trainer.start(model);
  torch::manual_seed(1);
  for (int i = 0; i < 20; ++i) {
    const Tensor loss = run.step(Batch{python["inputs"][i], python["targets"][i]}).loss;
    CHECK(distance(loss, python["losses"][i]) <= tolerance);
  }
  run.finish();
  const fulmen::Weights own = fulmen::state_dict(*model.network);
  CHECK(own.size() == python.size() - 4);
  for (const auto& weight : own) {
    CAPTURE(weight.key());
    CHECK(distance(weight.value(), python["weights." + weight.key()]) <= tolerance);
  }
  model.eval();
  CHECK(distance(model.network->forward(python["inputs"][0]), python["answer"]) <= tolerance);
  return model.network;
}

TEST_CASE("Twenty steps of exported models equal Python's, and the weights load back", "[exported]") {
  for (const std::string name : names) {
    fulmen::Trainer<> trainer;
    fulmen::save_weights(*trained(trainer, name, 32, 1e-4), exported() / (name + ".pt"));
  }
  CHECK(run_python("check", exported().path()));
}

TEST_CASE("Exported models are replayed under Compiled, and can be turned into float64", "[exported]") {
  for (const std::string name : names) {
    fulmen::Trainer<fulmen::Cpu, fulmen::Compiled, fulmen::Fp64> trainer;
    trained(trainer, name, 64, 1e-9);
    CAPTURE(name);
    // A step with spectral norm runs eagerly.
    if (name != "spectral") CHECK(trainer.accelerator().strategy().stats().replayed >= 18);
  }
}

TEST_CASE("An exported model follows mixed precision, and can be exported again", "[exported]") {
  fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Bf16Mixed> trainer;
  const std::shared_ptr<ExportedModule> network = trained(trainer, "perceptron", 32, 0.05);
  const Tensor x = torch::randn({3, 4});
  const Tensor y = torch::zeros({3, 2});
  export_tests::Driver driver;
  fulmen::export_c(driver.folder / "model", [&](const Tensor& rows) { return network->forward(rows); }, x);
  driver.include("model");
  driver.run(fmt::format("static model_work work; model_run(&work, {}, {});", driver.array(x), driver.array(y)));
  driver.execute(export_tests::this_machine);
  CHECK(distance(y, network->forward(x)) <= 1e-5);
}

TEST_CASE("Ties, frozen parameters and the modes of submodules are Python's", "[exported]") {
  ExportedModule transformer{exported() / "transformer.pt2"};
  const auto parameters = transformer.named_parameters();
  CHECK(parameters["head.weight"].is_same(parameters["embed.weight"]));
  CHECK(parameters["head.weight"].requires_grad());
  CHECK_FALSE(parameters["places"].requires_grad());

  ExportedModule residual{exported() / "residual.pt2"};
  residual.named_modules("", /*include_self=*/false)["block.1"]->eval();
  const Tensor x = torch::randn({32, 2, 5, 5});
  CHECK_FALSE(residual.forward(x).equal(residual.forward(x)));
  CHECK(residual.named_buffers()["block.1.running_mean"].equal(torch::zeros({4})));
  CHECK(residual.named_buffers()["block.1.num_batches_tracked"].item<int>() == 0);

  ExportedModule in_eval{exported() / "in_eval.pt2"};
  CHECK_THROWS_WITH(in_eval.forward(x.narrow(0, 0, 2)), ContainsSubstring("exported in eval mode"));
  in_eval.eval();
  CHECK(in_eval.forward(x.narrow(0, 0, 2)).size(1) == 3);
}

TEST_CASE("A buffer's update stops in eval mode, unless the file cannot tell what happens then", "[exported]") {
  const Tensor x = torch::full({3, 2}, 10.0);
  ExportedModule in_place{exported() / "in_place.pt2"};
  CHECK(distance(in_place.forward(x), x - 1) <= 1e-6);
  in_place.eval();
  CHECK(distance(in_place.forward(x), x - 1) <= 1e-6);
  for (const char* name : {"assigned.pt2", "of_batch.pt2"}) {
    ExportedModule model{exported() / name};
    model.forward(x);
    CHECK(distance(model.named_buffers()["centre"], torch::ones({2})) <= 1e-6);
    model.eval();
    CHECK_THROWS_WITH(model.forward(x), ContainsSubstring("'centre' without reading it"));
  }
}

TEST_CASE("An exported model takes several inputs of free sizes, and names one that is wrong", "[exported]") {
  ExportedModule model{exported() / "several.pt2"};
  for (const std::int64_t rows : {1, 7}) {
    const Tensor x = torch::randn({rows, 2});
    const std::vector<Tensor> outputs = model.call({x, torch::ones({2 * rows})});
    REQUIRE(outputs.size() == 2);
    CHECK(distance(outputs[0], (x * 3) + 6) <= 1e-6);
    CHECK(distance(outputs[1], torch::full({rows}, 2.0 / static_cast<double>(rows))) <= 1e-6);
    CHECK(distance(torch::autograd::grad({outputs[0].sum()}, model.parameters())[0], x.sum()) <= 1e-5);
  }
  const auto ones = [](c10::IntArrayRef sizes) { return torch::ones(sizes); };
  CHECK_THROWS_WITH(model.call({ones({4, 3}), ones({8})}), ContainsSubstring("'rows'") && ContainsSubstring("[4, 3]"));
  CHECK_THROWS_WITH(model.call({ones({4, 2}), ones({12})}), ContainsSubstring("'pairs'"));
  CHECK_THROWS_WITH(model.call({ones({101, 2}), ones({202})}), ContainsSubstring("'rows'") && ContainsSubstring("100"));
  CHECK_THROWS_WITH(model.call({ones({4}), ones({8})}), ContainsSubstring("2 dimensions"));
  CHECK_THROWS_WITH(model.call({ones({4, 2}), ones({8}).to(torch::kDouble)}),
                    ContainsSubstring("'pairs' must be Float"));
  CHECK_THROWS_WITH(model.call({ones({4, 2})}), ContainsSubstring("(rows, pairs)"));
  CHECK_THROWS_WITH(model.forward(ones({4, 2}), ones({8})), ContainsSubstring("returns 2 tensors"));
}

TEST_CASE("A file that cannot be run is refused, with the cause", "[exported]") {
  const auto refused = [](const std::string& name, const std::string& cause) {
    CHECK_THROWS_MATCHES(ExportedModule{exported() / name}, fulmen::IoError,
                         Catch::Matchers::MessageMatches(ContainsSubstring(cause)));
  };
  refused("cond.pt2", "higher_order.cond");
  refused("custom.pt2", "own.double");
  refused("fleeting.pt2", "'centre', which no checkpoint would hold");
  refused("newer.pt2", "schema 9.0");
  refused("saved.pt2", "torch.save");
  refused("lstm32.safetensors", "no .pt2 file");
  refused("absent.pt2", "absent.pt2");
}

TEST_CASE("A file with any one value replaced opens or is refused", "[exported][fuzz]") {
  using Json = nlohmann::json;
  const std::string sound = support::read_bytes(FULMEN_SOURCE_DIR "/tests/fuzz/cases/exported/good-layer");
  const std::vector<std::string_view> records = fuzz::pieces_of(sound);
  const Json others = Json::parse(R"([null, true, 0, -1, 99, 4611686018427387904, 0.5, "", "x", "a..b", [], [1], {}])");
  std::mt19937 random{0};
  std::set<fuzz::Outcome> seen;
  for (int trial = 0; trial < 600; ++trial) {
    std::vector<std::string> edited(records.begin(), records.end());
    std::string& text = edited[random() % 2];
    Json document = Json::parse(text);
    const Json leaves = document.flatten();
    Json::json_pointer place{std::next(leaves.begin(), static_cast<int>(random() % leaves.size())).key()};
    while (random() % 3 == 0) place = place.parent_pointer();
    document[place] = others[random() % others.size()];
    text = document.dump();
    CAPTURE(place.to_string(), document[place].dump());
    CHECK_NOTHROW(seen.insert(fuzz::exported(fmt::to_string(fmt::join(edited, "<storage>")))));
  }
  CHECK(seen.size() == 2);
}

TEST_CASE("Random conditions on sizes have Python's values", "[exported]") {
  std::mt19937 random{0};
  for (int trial = 0; trial < 500; ++trial) {
    const auto [x, a, b, c] =
        std::array<int, 4>{{static_cast<int>(random() % 50), static_cast<int>(random() % 90),
                            static_cast<int>(1 + (random() % 7)), static_cast<int>(random() % 9)}};
    const int remainder = (((x - a) % b) + b) % b;
    const int quotient = (x - a - remainder) / b;
    const std::string text =
        fmt::format("{2} - (L['x'].size()[1] - {0}) // {1} * 2 + (L['x'].size()[1] - {0}) % {1}", a, b, c);
    CAPTURE(text, x);
    CHECK(fulmen::detail::pt2::Formula::parsed(text).value()({x, x}) == c - (quotient * 2) + remainder);
    CHECK_FALSE(fulmen::detail::pt2::Formula::parsed(text.substr(0, text.find('(') + 1 + (random() % 18))));
  }
  CHECK_FALSE(fulmen::detail::pt2::Formula::parsed(std::string(100'000, '(')));
}

}  // namespace

}  // namespace exported_module_test
