#include "support/pch.hpp"

#include <fulmen/export_c.hpp>
#include <fulmen/graph/ops/table.hpp>

#include "export/cases.hpp"
#include "export/machines.hpp"

namespace c_test {

namespace {

using namespace export_tests;
using Catch::Matchers::ContainsSubstring;

/// Many models in one program, which saves starting the compiler for each.
class Models : public Driver {
 public:
  using Judge = std::function<void(const Tensors& results)>;

  void add(const std::string& title, const Forward& function, const Tensors& inputs, Judge judge = {}) {
    INFO(title);
    const std::string name = fmt::format("model{}", cases_.size());
    Tensors examples;
    for (const Tensor& input : inputs) examples.push_back(input.is_floating_point() ? input * 0.5 : input);
    fulmen::export_c(folder / name, function, examples);
    include(name);
    const Tensors expected = function(inputs);
    if (!judge) judge = [=](const Tensors& results) { require_close(results, expected); };
    Case& own = cases_.emplace_back(Case{title, judge});
    std::string arguments;
    for (const Tensor& input : inputs) arguments += ", " + array(input.clone());
    for (const Tensor& result : expected)
      arguments += ", " + array(own.results.emplace_back(torch::zeros_like(result.detach())));
    run(fmt::format("{{ static {0}_work work; memset(&work, 0x7f, sizeof work); if ({0}_run(&work{1})) return 3; }}",
                    name, arguments));
  }

  void add_with_gradients(const std::string& title, const Function& function, const Tensors& inputs,
                          torch::Dtype type) {
    add(title, with_gradients(function), converted(inputs, type),
        [=](const Tensors& results) { require_as_accurate(results, function, inputs); });
  }

  void check(const Machine& machine = this_machine) {
    execute(machine);
    for (const auto& [title, judge, results] : cases_) {
      INFO(title);
      judge(results);
    }
  }

 private:
  struct Case {
    std::string title;
    Judge judge;
    Tensors results{};
  };

  std::vector<Case> cases_;
};

const Machine unoptimized{"${CC:-cc} -std=c99 -fsanitize=undefined -fsanitize-undefined-trap-on-error"};

/// C has no Fourier transform, and the gradient of max() asks the host whether it is NaN.
bool is_exportable(std::string_view name) { return name != "max" && name != "a Fourier transform"; }

void add_functions(Models& models) {
  torch::manual_seed(0);
  for_each_function([&](const std::string& name, const std::function<Tensors(T)>& function) {
    models.add(name, [=](const Tensors& x) { return function(x[0]); }, {torch::randn({3, 4, 6})});
  });
  models.add("what ONNX lacks", [](const Tensors& x) { return Tensors{x[0].atan2(x[1]), x[1] * 2 + 200, x[2] - 1}; },
             {torch::randn({5}), torch::randint(200, {5}, torch::kByte), torch::randint(9, {5}, torch::kInt)});
  models.add("potential", Potential{}, Potential::inputs(12, 80));
}

void add_network(Models& models, const std::string& name) {
  const Network network{name};
  models.add(name, network.forward, network.batch(name == "tower" || name == "audio" ? 1 : 3));
}

TEST_CASE("Functions are right in C, and compile without a warning as C and as C++", "[export]") {
  Models models;
  add_functions(models);
  models.check();
  CHECK(models.compiles("${CXX:-c++} -x c++ -std=c++11 -fsyntax-only"));
  if (!shell(models.folder, "command -v clang > /dev/null")) SKIP("Clang is not installed.");
  CHECK(models.compiles("clang -std=c99 -fsyntax-only"));
  CHECK(models.compiles("clang -x c++ -std=c++20 -fsyntax-only"));

  std::string all;
  for (const auto& file : std::filesystem::directory_iterator{models.folder.path()})
    all += file.path().extension() == ".c" ? contents_of(file) : "";
  for (const auto& [name, row] : graph::operations()) {
    if ((row.traits & graph::for_files) != 0)
      CHECK_THAT(all, ContainsSubstring(std::string{name.substr(0, name.find('.'))}));
  }
}

TEST_CASE("The benchmark's networks are right in C", "[export]") {
  Models models;
  for (const std::string name : Network::names) {
    if (name != "fourier" && name != "atari")
      add_network(models, name);  // the layers of atari are below, with fewer weights
  }
  models.check(unoptimized);
}

TEST_CASE("The files are right on 64-bit Arm", "[export]") {
  Models models;
  if (!shell(models.folder, "(command -v qemu-aarch64 && command -v aarch64-linux-gnu-gcc) > /dev/null"))
    SKIP("It needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.");
  add_functions(models);
  for (const char* name : {"transformer", "recurrent", "physics", "depthwise"}) add_network(models, name);
  models.check(arm);
}

TEST_CASE("Each operation and its gradients are right in C, with NaN and infinity", "[export]") {
  Models models;
  torch::manual_seed(1);
  for (std::size_t turn = 0; const Operation& operation : all_operations()) {
    if (!is_exportable(operation.name)) continue;
    const Tensors inputs{torch::randn({7, 37}) * 2, torch::randn({7, 37})};
    if (std::ranges::count(std::array{"add", "exp", "tanh", "sigmoid", "relu", "elu", "extremes", "softmax", "amax"},
                           operation.name) > 0) {
      inputs[0].diagonal().copy_(torch::tensor({NAN, INFINITY, -INFINITY, 90.F, -110.F, 0.F, 1e-20F}));
      turn = 0;
    }
    models.add_with_gradients(
        std::string{operation.name}, [=](const Tensors& x) { return operation.apply(x[0], x[1]); }, inputs,
        turn++ % 2 == 0 ? torch::kFloat : torch::kDouble);
  }
  models.check(unoptimized);
}

TEST_CASE("Random programs and their gradients are as accurate in C as in LibTorch", "[export]") {
  Models models;
  for (unsigned seed = 0; seed < programs() / 10; ++seed) {
    Dice dice{seed};
    const Tensors inputs = RandomProgram::inputs(dice.from({1, 2, 5, 33, 97}), dice.from({1, 3, 8, 17, 67}));
    const RandomProgram program{dice, is_exportable, /*reads=*/false};
    models.add_with_gradients(fmt::format("seed {}\n{}", seed, program.text), program, inputs,
                              seed % 3 == 2 ? torch::kDouble : torch::kFloat);
  }
  models.check();
}

TEST_CASE("Layers of random shapes and their gradients are right in C", "[export]") {
  const unsigned seed = GENERATE(range(0U, programs() / 60));
  CAPTURE(seed);
  Models models;
  const torch::Dtype type = seed % 2 == 0 ? torch::kFloat : torch::kDouble;
  // The layers refer to what lives only during this call, so it exports them first and judges them in a second one.
  std::vector<Tensors> results;
  for_each_layer(seed, [&](const std::string& name, const Tensors& inputs, const Function& function) {
    models.add(name, with_gradients(function), converted(inputs, type),
               [&](const Tensors& own) { results.push_back(own); });
  });
  models.check(unoptimized);
  auto next = results.begin();
  for_each_layer(seed, [&](const std::string& name, const Tensors& inputs, const Function& function) {
    CAPTURE(name, next - results.begin());
    require_as_accurate(*next++, function, inputs);
  });
}

TEST_CASE("The elementary functions are accurate over the whole range of float32", "[export]") {
  const Tensor sizes = torch::cat({torch::logspace(-30, 1.93, 3000), torch::linspace(0.001, 10, 9000)});
  const Tensor x = torch::cat({sizes, -sizes});
  const Forward functions = [](const Tensors& y) {
    return Tensors{y[0].exp(), y[0].expm1(), y[0].tanh(), y[0].sigmoid()};
  };
  Models models;
  models.add("", functions, {x}, [&](const Tensors& results) {
    const Tensors exact = functions({x.to(torch::kDouble)});
    for (std::size_t i = 0; i < results.size(); ++i)
      CHECK(((results[i] / exact[i]) - 1).abs().max().item<double>() < 4 * 0x1p-23);
  });
  models.check();
}

TEST_CASE("A recurrent policy keeps its state in place, and needs nothing but arithmetic", "[export]") {
  torch::manual_seed(0);
  nn::GRUCell cell{5, 20};
  nn::Embedding tasks{3, 20};
  const auto function = [&](T observation, T task, T state) {
    const Tensor next = cell(observation, state + tasks(task));
    return std::tuple{next.sum(1), next};
  };
  Driver driver;
  const Tensor observations = torch::randn({4, 1, 5});
  const auto write = [&](const std::filesystem::path& folder) {
    fulmen::export_c(folder / "policy",
                     {.inputs = {"observation", "task", "state"}, .outputs = {"action", "next_state"}}, function,
                     observations[0], torch::tensor({0}), torch::zeros({1, 20}));
    return contents_of(folder / "policy.h") + contents_of(folder / "policy.c");
  };
  CHECK(write(driver.folder.path()) == write(driver.folder / "again"));
  CHECK_THAT(contents_of(driver.folder / "policy.h"),
             ContainsSubstring("int policy_run(policy_work* work, const float* observation, const int64_t* task, const "
                               "float* state, float* action, float* next_state);"));

  const Tensor state = torch::zeros({1, 20});
  const Tensor action = torch::zeros({1});
  driver.include("policy");
  driver.run(fmt::format(R"(static policy_work work; const int64_t tasks[] = {{2, 3, -1}};
    for (int i = 0; i < 4; ++i) if (policy_run(&work, {0} + policy_observation_size * i, tasks, {1}, {2}, {1}) != 0) return 3;
    for (int i = 1; i < 3; ++i) if (policy_run(&work, {0}, tasks + i, {1}, {2}, {1}) != 1) return 4;)",
                         driver.array(observations), driver.array(state), driver.array(action)));
  driver.execute();
  Tensor expected = torch::zeros({1, 20});
  for (const Tensor& observation : observations.unbind())
    expected = get<1>(function(observation, torch::tensor({2}), expected));
  require_close({state, action}, {expected, expected.sum(1)});

  // Its symbols are code, constants, and what it needs of the C library.
  CHECK(shell(
      driver.folder,
      "${CC:-cc} -O2 -fno-stack-protector -c policy.c && nm policy.o > symbols && grep -q ' T policy_run' symbols && "
      "! grep -v -E ' [tr] | T policy_run| U mem(cpy|set|move)' symbols"));
}

TEST_CASE("What cannot be written as C is named, and the files that were there stay", "[export]") {
  const support::TempDir folder;
  const auto refusal = [&](const std::function<Tensor(T)>& function, const std::string& name = "model",
                           const fulmen::ExportCOptions& options = {}) -> std::string {
    try {
      fulmen::export_c(folder / name, options, function, torch::ones({2, 4}));
    } catch (const fulmen::MisconfigurationError& error) {
      return error.what();
    }
    return "exported";
  };
  const auto plain = [](T x) { return x + 1; };
  REQUIRE(refusal(plain) == "exported");
  const std::string before = contents_of(folder / "model.c") + contents_of(folder / "model.h");
  nn::BatchNorm1d training{4};
  int calls = 0;
  CHECK_THAT(refusal([](T x) { return x.digamma(); }), ContainsSubstring("aten::digamma has no counterpart"));
  CHECK_THAT(refusal([](T x) { return torch::fft::rfft(x).abs(); }), ContainsSubstring("fft"));
  CHECK_THAT(refusal([](T x) { return x * x.sum().item<double>(); }), ContainsSubstring("item"));
  CHECK_THAT(refusal([](T x) { return x + torch::randn({4}); }), ContainsSubstring("random"));
  CHECK_THAT(refusal([&](T x) { return training(x); }), ContainsSubstring("eval()"));
  CHECK_THAT(refusal([&](T x) { return x * ++calls; }), ContainsSubstring("from call to call"));
  CHECK_THAT(refusal([](T x) { return x.to(torch::kHalf); }), ContainsSubstring("Half"));
  CHECK_THAT(refusal([ruined = torch::full(4, NAN)](T x) { return x * ruined; }), ContainsSubstring("not finite"));
  for (const char* name : {"my-policy", "policy.c", "2fast", "int", "_policy", "a b", "modèle", ""})
    CHECK_THAT(refusal(plain, name), ContainsSubstring("no identifier"));
  CHECK_THAT(refusal(plain, "math"), ContainsSubstring("would hide"));
  for (const char* name : {"x*/", "class", "work", "NAN", "int64_t", "model_map0"})
    CHECK_THAT(refusal(plain, "model", {.inputs = {name}}), ContainsSubstring("cannot name a parameter"));
  CHECK_THAT(refusal(plain, "model", {.inputs = {"x"}, .outputs = {"x"}}), ContainsSubstring("a name of its own"));
  CHECK(contents_of(folder / "model.c") + contents_of(folder / "model.h") == before);
  CHECK(std::distance(std::filesystem::directory_iterator{folder.path()}, {}) == 2);
}

}  // namespace

}  // namespace c_test
