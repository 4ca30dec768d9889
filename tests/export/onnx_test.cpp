// Compiled alone, so that other tests do without ONNX's headers.
#include "support/pch.hpp"

#ifdef FULMEN_ONNX_RUNTIME

#include <fstream>

#define ONNX_NAMESPACE onnx
#define ONNX_ML 1
#include <onnx/checker.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <fulmen/onnx.hpp>

#include "export/cases.hpp"
#include "support/perceptron.hpp"
#include "support/temp_dir.hpp"
#include "support/transformer.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using namespace export_tests;
using Inputs = std::function<Tensors(std::int64_t rows)>;

Tensors run_file(const std::filesystem::path& path, Tensors inputs) {
  static const std::map<ONNXTensorElementDataType, torch::Dtype> types{
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, torch::kFloat},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, torch::kDouble},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, torch::kLong},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, torch::kBool}};
  const Ort::Env environment{ORT_LOGGING_LEVEL_FATAL};
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session{environment, path.c_str(), options};
  Ort::IoBinding binding{session};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  for (std::size_t i = 0; Tensor& input : inputs) {
    input = input.contiguous();
    const auto type = std::ranges::find_if(types, [&](const auto& each) { return each.second == input.scalar_type(); });
    binding.BindInput(session.GetInputNames().at(i++).c_str(),
                      Ort::Value::CreateTensor(memory, input.data_ptr(), input.nbytes(), input.sizes().data(),
                                               input.sizes().size(), type->first));
  }
  for (const std::string& name : session.GetOutputNames()) binding.BindOutput(name.c_str(), memory);
  session.Run(Ort::RunOptions{}, binding);
  Tensors outputs;
  for (Ort::Value& value : binding.GetOutputValues()) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    outputs.push_back(
        torch::from_blob(value.GetTensorMutableRawData(), info.GetShape(), types.at(info.GetElementType())).clone());
  }
  return outputs;
}

onnx::GraphProto graph_in(const std::filesystem::path& path) {
  onnx::ModelProto model;
  std::ifstream file{path, std::ios::binary};
  REQUIRE(model.ParseFromIstream(&file));
  return model.graph();
}

/// The names and sizes of the inputs, and then of the outputs.
std::string ports_of(const std::filesystem::path& path) {
  const onnx::GraphProto graph = graph_in(path);
  std::string text;
  for (const auto* ports : {&graph.input(), &graph.output()}) {
    for (const onnx::ValueInfoProto& port : *ports) {
      std::vector<std::string> sizes;
      for (const auto& size : port.type().tensor_type().shape().dim())
        sizes.push_back(size.has_dim_value() ? std::to_string(size.dim_value()) : size.dim_param());
      text += fmt::format("{}[{}] ", port.name(), fmt::join(sizes, ","));
    }
  }
  return text;
}

std::ptrdiff_t count_of(const std::string& type, const std::filesystem::path& path) {
  return std::ranges::count(graph_in(path).node(), type, &onnx::NodeProto::op_type);
}

/// Exports with two rows, and compares ONNX Runtime with LibTorch at other sizes.
void require_exported(const std::string& name, const Forward& function, const Inputs& inputs) {
  INFO(name);
  const support::TempDir folder;
  const std::filesystem::path path = folder / "model.onnx";
  torch::manual_seed(0);
  CHECK_NOTHROW([&] {
    fulmen::export_onnx(path, function, inputs(2));
    onnx::checker::check_model(path.string(), /*full_check=*/true);
    for (const std::int64_t rows : {1, 5, 32}) {
      CAPTURE(rows);
      const Tensors given = inputs(rows);
      require_close(run_file(path, given), function(given));
    }
  }());
}

Tensor random_rows(std::int64_t rows, std::vector<std::int64_t> shape) {
  shape.insert(shape.begin(), rows);
  return torch::randn(shape);
}

void require_exported(const std::string& name, const std::vector<std::int64_t>& row,
                      const std::function<Tensors(T)>& function) {
  require_exported(
      name, [&](const Tensors& x) { return function(x[0]); },
      [&](std::int64_t rows) { return Tensors{random_rows(rows, row)}; });
}

/// With statistics that differ from the first ones.
void require_exported(const std::string& name, const std::vector<std::int64_t>& row, nn::Sequential layers) {
  layers->forward(random_rows(8, row) + 1);
  layers->eval();
  require_exported(name, row, [&](T x) { return Tensors{layers->forward(x)}; });
}

TEST_CASE("The benchmark's networks and their losses run in ONNX Runtime", "[onnx]") {
  for (const char* name : Network::names) {
    const Network network{name};
    require_exported(name, network.forward,
                     [&](std::int64_t rows) { return network.batch(std::min<std::int64_t>(rows, 9)); });
  }
}

TEST_CASE("The examples' models run in ONNX Runtime", "[onnx]") {
  require_exported("perceptron", {3}, nn::Sequential{examples::Perceptron{3, 2}});
  require_exported(
      "generator", {16},
      nn::Sequential{nn::Linear{16, 32}, nn::BatchNorm1d{32}, nn::LeakyReLU{}, nn::Linear{32, 49}, nn::Tanh{}});
  examples::Transformer gpt{12, 2, 16};
  require_exported(
      "gpt", [&](const Tensors& x) { return Tensors{gpt.forward(x[0])}; },
      [](std::int64_t rows) { return Tensors{torch::randint(256, {rows, 10})}; });
}

TEST_CASE("Layers run in ONNX Runtime", "[onnx]") {
  require_exported(
      "images", {4, 12, 12},
      nn::Sequential{nn::Conv2d{nn::Conv2dOptions{4, 6, 3}.groups(2).padding(2).dilation(2)}, nn::GroupNorm{2, 6},
                     nn::PReLU{}, nn::AvgPool2d{2}, nn::ConvTranspose2d{nn::ConvTranspose2dOptions{6, 2, 2}.stride(2)},
                     nn::ZeroPad2d{nn::ZeroPad2dOptions{{1, 2, 3, 0}}}, nn::InstanceNorm2d{2}, nn::Dropout{},
                     nn::MaxPool2d{nn::MaxPool2dOptions{2}.ceil_mode(true)}, nn::AdaptiveAvgPool2d{2}, nn::Flatten{}});
  require_exported("a last window in the padding", {2, 5, 6},
                   [](T x) { return Tensors{torch::max_pool2d(x, 2, 2, 1, 1, true)}; });
  require_exported("signals", {2, 20},
                   nn::Sequential{nn::Conv1d{2, 3, 4}, nn::ELU{}, nn::MaxPool1d{2}, nn::AdaptiveAvgPool1d{1}});
  nn::LSTM lstm{nn::LSTMOptions{3, 5}.num_layers(2).bidirectional(true).batch_first(true)};
  require_exported("LSTM", {4, 3}, [&](T x) {
    const auto [all, last] = lstm(x);
    return Tensors{all, get<0>(last), get<1>(last)};
  });
  nn::GRU gru{nn::GRUOptions{3, 5}.batch_first(true)};
  require_exported("GRU", {4, 3}, [&](T x) { return Tensors{get<0>(gru(x))}; });
  nn::TransformerEncoderLayer encoder{nn::TransformerEncoderLayerOptions{8, 2}.dim_feedforward(16)};
  encoder->eval();
  require_exported("encoder", {5, 8}, [&](T x) { return Tensors{encoder(x.transpose(0, 1))}; });
}

TEST_CASE("Operations run in ONNX Runtime", "[onnx]") {
  for_each_function([](const std::string& name, const std::function<Tensors(T)>& function) {
    require_exported(name, {4, 6}, function);
  });
  require_exported("what C lacks", {4, 6}, [](T x) -> Tensors {
    namespace fft = torch::fft;
    return {x.cumsum(2), torch::view_as_real(fft::rfft(x, {}, -1, "forward")), fft::irfft(fft::rfft(x, {}, 1), 5, 1),
            fft::irfft2(fft::rfft2(x) * 0.5),
            fft::ifft(fft::fft(torch::complex(x, x * 2), {}, -1, "ortho"), {}, 1).abs()};
  });
}

TEST_CASE("Each operation and its gradients run in ONNX Runtime, at any number of rows and columns", "[onnx]") {
  const support::TempDir folder;
  torch::manual_seed(1);
  for (const Operation& operation : all_operations()) {
    if (operation.name == "max") continue;  // its gradient asks the host whether it is NaN
    CAPTURE(operation.name);
    const Function function = [&](const Tensors& x) { return operation.apply(x[0], x[1]); };
    CHECK_NOTHROW([&] {
      fulmen::export_onnx(folder / "model.onnx", {.inputs = {{"a", {"rows", "columns"}}, {"b", {"rows", "columns"}}}},
                          with_gradients(function), torch::randn({2, 7, 10}).unbind());
      for (const auto& [rows, columns] : {std::pair{1, 1}, {1, 6}, {3, 3}, {33, 17}}) {
        CAPTURE(rows, columns);
        if (columns == 1 && operation.name == "a Fourier transform") continue;
        const Tensors inputs = torch::randn({2, rows, columns}).unbind();
        require_as_accurate(run_file(folder / "model.onnx", inputs), function, inputs);
      }
    }());
  }
}

TEST_CASE("Random programs and their gradients run in ONNX Runtime, at sizes that were never tried", "[onnx]") {
  const unsigned seed = GENERATE(range(0U, programs() / 15));
  Dice dice{seed};
  // The gradient of max() asks the host whether it is NaN.
  const RandomProgram program{dice, [](std::string_view name) { return name != "max"; }, /*reads=*/false};
  CAPTURE(seed);
  INFO(program.text);
  const support::TempDir folder;
  fulmen::export_onnx(folder / "model.onnx", {.inputs = {{"a", {"rows"}}, {"b", {"", "rows"}}, {"c"}, {"d", {"rows"}}}},
                      with_gradients(program), RandomProgram::inputs(6, 19));
  for (const std::int64_t rows : {1, 2, 45}) {
    CAPTURE(rows);
    const Tensors inputs = RandomProgram::inputs(rows, 19);
    require_as_accurate(run_file(folder / "model.onnx", inputs), program, inputs);
  }
}

TEST_CASE("Layers of random shapes and their gradients run in ONNX Runtime", "[onnx]") {
  const support::TempDir folder;
  for_each_layer(GENERATE(range(0U, programs() / 120)),
                 [&](const std::string& name, const Tensors& inputs, const Function& function) {
                   CAPTURE(name);
                   if (!inputs[0].isfinite().all().item<bool>()) return;
                   CHECK_NOTHROW([&] {
                     fulmen::export_onnx(folder / "model.onnx", {}, with_gradients(function), inputs);
                     require_as_accurate(run_file(folder / "model.onnx", inputs), function, inputs);
                   }());
                 });
}

TEST_CASE("Any dimensions can be free, or none", "[onnx]") {
  const support::TempDir folder;
  const std::filesystem::path path = folder / "model.onnx";
  torch::manual_seed(0);
  const auto agree = [&](const Forward& function, std::initializer_list<Tensors> all) {
    for (const Tensors& inputs : all) {
      CAPTURE(inputs[0].sizes(), inputs.back().sizes());
      require_close(run_file(path, inputs), function(inputs));
    }
  };
  SECTION("Atoms and pairs") {
    const Forward potential = Potential{};
    const auto [positions, pairs] = std::pair{torch::randn({12, 3}), torch::randint(12, {2, 80})};
    const auto function = [&](T x, T y) { return potential({x, y})[1]; };
    using fulmen::export_onnx;
    // [named]
    export_onnx(path, {.inputs = {{"positions", {"atoms"}}, {"pairs", {"", "count"}}}, .outputs = {"forces"}}, function,
                positions, pairs);
    // [/named]
    CHECK(ports_of(path) == "positions[atoms,3] pairs[2,count] forces[atoms,3] ");
    agree([&](const Tensors& x) { return Tensors{function(x[0], x[1])}; },
          {Potential::inputs(1, 1), Potential::inputs(3, 1), Potential::inputs(2, 2), Potential::inputs(3, 3),
           Potential::inputs(101, 77), Potential::inputs(4, 0)});
  }
  SECTION("One observation") {
    nn::Linear layer{5, 2};
    const Forward function = [&](const Tensors& x) { return Tensors{layer(x[0]).tanh()}; };
    fulmen::export_onnx(path, {}, function, Tensors{torch::ones({5})});
    CHECK(ports_of(path) == "input[5] output[2] ");
    agree(function, {{torch::randn({5})}});
  }
  SECTION("A sequence and a recurrent state") {
    nn::LSTM lstm{nn::LSTMOptions{3, 4}.num_layers(2)};
    nn::GRU gru{nn::GRUOptions{4, 4}.bidirectional(true).bias(false)};
    const Forward function = [&](const Tensors& x) {
      const auto [all, last] = lstm(x[0], std::tuple{x[1], x[2]});
      return Tensors{get<0>(gru(all)), get<0>(last), get<1>(last)};
    };
    const auto inputs = [](std::int64_t steps, std::int64_t rows) {
      return Tensors{torch::randn({steps, rows, 3}), torch::randn({2, rows, 4}), torch::randn({2, rows, 4})};
    };
    fulmen::export_onnx(path, {.inputs = {{"x", {"time", "rows"}}, {"h", {"", "rows"}}, {"c", {"", "rows"}}}}, function,
                        inputs(1, 1));
    CHECK(ports_of(path) ==
          "x[time,rows,3] h[2,rows,4] c[2,rows,4] output_0[time,rows,8] output_1[2,rows,4] output_2[2,rows,4] ");
    CHECK(count_of("LSTM", path) == 2);
    agree(function, {inputs(1, 1), inputs(31, 1), inputs(1, 9), inputs(4, 4)});
  }
  SECTION("Tokens") {
    examples::Transformer gpt{12, 2, 16};
    const Forward function = [&](const Tensors& x) { return Tensors{gpt.forward(x[0])}; };
    const auto inputs = [](std::int64_t rows, std::int64_t tokens) {
      return Tensors{torch::randint(256, {rows, tokens})};
    };
    fulmen::export_onnx(path, {.inputs = {{"text", {"rows", "tokens"}}}}, function, inputs(2, 10));
    agree(function, {inputs(1, 1), inputs(1, 12), inputs(20, 1), inputs(3, 3)});
  }
  SECTION("The height and width of images") {
    const Network unet{"unet"};
    const auto inputs = [](std::int64_t rows, std::int64_t height, std::int64_t width) {
      return torch::randn({2, rows, 3, height, width}).unbind();
    };
    const std::vector<std::string> dimensions{"rows", "", "height", "width"};
    fulmen::export_onnx(path, {.inputs = {{"noisy", dimensions}, {"clean", dimensions}}}, unet.forward,
                        inputs(1, 16, 16));
    agree(unet.forward, {inputs(1, 16, 16), inputs(2, 21, 38), inputs(1, 4, 9), inputs(3, 40, 8)});
  }
}

TEST_CASE("Images that are halved and doubled are right at odd and even sizes, from any example", "[onnx]") {
  namespace functional = nn::functional;
  const support::TempDir folder;
  const std::filesystem::path path = folder / "model.onnx";
  torch::manual_seed(0);
  const Tensor weight = torch::randn({2, 2, 3, 3}) / 4;
  const auto scaled = [](T x, double factor) {
    return functional::interpolate(
        x, functional::InterpolateFuncOptions{}.scale_factor(std::vector{factor, factor}).mode(torch::kNearest));
  };
  const auto strided = [&](T x) { return torch::conv2d(x, weight.to(x.dtype()), {}, 2, 1); };
  const std::map<std::string, std::function<Tensor(T)>> functions{
      {"pooled", [&](T x) { return scaled(torch::max_pool2d(x, 2), 2); }},
      {"strided", [&](T x) { return scaled(strided(x), 2); }},
      {"by a half more", [&](T x) { return scaled(x, 1.5); }},
      {"rounded up", [&](T x) { return torch::max_pool2d(strided(x), 2, 2, 0, 1, /*ceil_mode=*/true); }},
      {"two levels", [&](T x) {
         const Tensor half = torch::max_pool2d(x, 2);
         return scaled(scaled(torch::max_pool2d(half, 2), 2), 2) + half.mean();
       }}};
  for (const auto& [name, function] : functions) {
    for (const auto& [height, width] : {std::pair{32, 32}, {14, 15}}) {
      INFO(fmt::format("{} from {} by {}", name, height, width));
      CHECK_NOTHROW([&](const auto& own, const Tensor& example) {
        fulmen::export_onnx(path, {.inputs = {{"x", {"", "", "height", "width"}}}}, own, example);
        for (const std::int64_t size : {4, 7, 8, 9, 10, 11, 13, 43}) {
          const Tensor x = torch::randn({1, 2, size, size + (size % 3)});
          CAPTURE(x.sizes());
          require_close(run_file(path, {x}), {own(x)});
        }
      }(function, torch::randn({1, 2, height, width})));
    }
  }
  const auto padded_back = [&](T x) {
    const Tensor up = scaled(torch::max_pool2d(x, 2), 2);
    return x + torch::constant_pad_nd(up, {0, 0, 0, x.size(2) - up.size(2)});
  };
  CHECK_THROWS_WITH(
      fulmen::export_onnx(path, {.inputs = {{"x", {"", "", "height"}}}}, padded_back, torch::randn({1, 2, 32, 32})),
      ContainsSubstring("depends on a size"));
}

TEST_CASE("Products of float64, extremes of NaN and empty results are LibTorch's", "[onnx]") {
  require_exported("products", {6}, [](T x) { return Tensors{x.to(torch::kDouble).mm(x.to(torch::kDouble).t())}; });
  require_exported("differences", {6}, [](T x) { return Tensors{x.slice(0, 1) - x.slice(0, 0, -1), x.slice(0, -3)}; });
  require_exported("NaN", {3}, [](T x) {
    const Tensor y = x * torch::tensor({1.0F, 0.0F, 1.0F}) / torch::tensor({1.0F, 0.0F, 1.0F});
    return Tensors{y.amax(1).isnan(), y.amin(1).isnan(), y.sign()};
  });
}

TEST_CASE("A function that goes another way at some sizes is right there too", "[onnx]") {
  const support::TempDir folder;
  const std::filesystem::path path = folder / "model.onnx";
  const auto check = [&](const std::function<Tensor(T)>& function, std::int64_t example_rows) {
    fulmen::export_onnx(path, function, torch::ones({example_rows, 1}));
    for (const std::int64_t rows : {1, 2, 3, 20, 21, 4999, 5000, 5001, 6000}) {
      CAPTURE(rows);
      const Tensor x = torch::arange(rows, torch::kFloat).remainder(8).unsqueeze(1);
      require_close({run_file(path, {x})[0].flatten()}, {function(x).flatten()});
    }
  };
  for (const std::int64_t rows : {1, 2, 6000}) {
    CAPTURE(rows);
    check([](T x) { return x.size(0) == 1 ? x + 1 : x / (x.size(0) - 1); }, rows);
    check([](T x) { return x.slice(0, 0, 5000).sum(); }, rows);
  }
  check([](T x) { return x.slice(0, 0, 20).sum(0) + x.slice(0, -1000).mean(0); }, 2);
  check([](T x) { return x.slice(0, 0, {}, 2).squeeze(1) * 2; }, 2);
  check([](T x) { return x.squeeze(); }, 2);
  check([](T x) { return x.repeat({2, 1}).view({2 * x.size(0)}).narrow(0, x.size(0) / 2, x.size(0)); }, 2);
  check([](T x) { return x.tanh(); }, 1);
  CHECK(count_of("If", path) == 0);

  // Tracing the other way would take gigabytes.
  fulmen::export_onnx(
      path, [](T x) { return x.slice(0, 0, 100'000'000).to(torch::kFloat).sum(); }, torch::ones({2}, torch::kBool));
  CHECK(run_file(path, {torch::ones({70}, torch::kBool)})[0].item<float>() == 70);
  CHECK_THROWS_WITH(run_file(path, {torch::ones({100'000'001}, torch::kBool)}),
                    ContainsSubstring("not exported for these sizes"));
}

TEST_CASE("Names that do not fit are refused", "[onnx]") {
  const support::TempDir folder;
  const auto refused = [&](const fulmen::ExportOnnxOptions& options, const std::string& reason) {
    const auto function = [](T x, T y) { return x.sum() + y.sum(); };
    CHECK_THROWS_WITH(fulmen::export_onnx(folder / "model.onnx", options, function, torch::ones({2}), torch::ones({3})),
                      ContainsSubstring(reason));
  };
  refused({.inputs = {{"x"}}}, "2 input tensors, but the options name 1");
  refused({.outputs = {"a", "b"}}, "1 output tensors, but the options name 2");
  refused({.inputs = {{"x"}, {"y"}}, .outputs = {"x"}}, "a name of its own");
  refused({.inputs = {{"x", {"n"}}, {"y", {"n"}}}}, "2 and 3 along 'n'");
  refused({.inputs = {{"x", {"", "n"}}, {"y"}}}, "has 1 dimensions");
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("What cannot be exported is named, and the file that was there stays", "[onnx]") {
  const support::TempDir folder;
  const std::filesystem::path path = folder / "model.onnx";
  const auto refusal = [&](const std::function<Tensor(T)>& function,
                           const Tensor& example = torch::ones({2, 3})) -> std::string {
    try {
      fulmen::export_onnx(path, function, example);
    } catch (const fulmen::MisconfigurationError& error) {
      return error.what();
    }
    return "exported";
  };
  nn::BatchNorm1d training{3};
  int calls = 0;
  CHECK_THAT(refusal([](T x) { return x.digamma(); }), ContainsSubstring("digamma"));
  for (const Tensor& ruined : {torch::full(3, NAN), torch::full(3, HUGE_VAL).requires_grad_()})
    CHECK_THAT(refusal([&](T x) { return x * ruined; }), ContainsSubstring("weight of shape [3] is not finite"));
  CHECK_THAT(refusal([](T x) { return x * x.sum().item<double>(); }), ContainsSubstring("item"));
  CHECK_THAT(refusal([](T x) { return x.nonzero(); }), ContainsSubstring("nonzero"));
  CHECK_THAT(refusal([](T x) { return torch::dropout(x, 0.5, true); }), ContainsSubstring("eval()"));
  CHECK_THAT(refusal([&](T x) { return training(x); }), ContainsSubstring("eval()"));
  CHECK(training->running_mean.equal(torch::zeros({3})));
  CHECK_THAT(refusal([](T x) { return x + torch::randn({3}); }), ContainsSubstring("random"));
  CHECK_THAT(refusal([](T x) { return x / std::sqrt(x.size(0)); }), ContainsSubstring("div depends on a size"));
  CHECK_THAT(refusal([](T x) { return x.split(5)[0]; }),
             ContainsSubstring("depends on a size") || ContainsSubstring("ways"));
  CHECK_THAT(refusal([](T x) { return x * (x.size(0) % 2); }), ContainsSubstring("mul depends on a size"));
  CHECK_THAT(refusal([](T x) { return x.size(0) < 200 ? x : -x; }), ContainsSubstring("depends on a size"));
  CHECK_THAT(refusal([](T x) { return x.size(0) == 32 ? x : -x; }), ContainsSubstring("depends on a size"));
  CHECK_THROWS_WITH(fulmen::export_onnx(
                        path, {.inputs = {{"x", {"rows", "columns"}}}},
                        [](T x) { return x.size(0) == x.size(1) ? x : -x; }, torch::ones({16, 19})),
                    ContainsSubstring("depends on a size"));
  CHECK_THAT(refusal([](T x) { return x.size(0) < 4 ? x : -x; }), ContainsSubstring("depends on a size"));
  CHECK_THAT(refusal([](T x) { return torch::stack(x.unbind()); }), ContainsSubstring("unbind depends on a size"));
  CHECK_THAT(refusal([](T x) { return torch::ones({4}).dot(x); }, torch::ones({4})),
             ContainsSubstring("'batch' is free"));
  CHECK_THAT(refusal([&](T x) { return x * ++calls; }), ContainsSubstring("from call to call"));
  CHECK_THAT(refusal([](T x) { return x.to(torch::kBFloat16); }), ContainsSubstring("BFloat16"));
  CHECK_THAT(refusal([](T x) { return x; }, torch::ones({0, 3})), ContainsSubstring("no rows"));
  CHECK(std::filesystem::is_empty(folder.path()));

  CHECK(refusal([](T x) { return x + 1; }) == "exported");
  CHECK_THAT(refusal([](T x) { return x.digamma(); }), ContainsSubstring("no file is written"));
  CHECK(run_file(path, {torch::ones({1, 3})})[0].equal(torch::full({1, 3}, 2.0)));
}

}  // namespace

#else

TEST_CASE("Exported files run in ONNX Runtime", "[onnx]") { SKIP("ONNX or its runtime is not installed."); }

#endif
