#include "support/pch.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <fulmen/policies/ipu/options.hpp>

#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace options_test {

namespace {

using namespace fulmen::ipu;
using Catch::Matchers::ContainsSubstring;
using fulmen::MisconfigurationError;
using Json = nlohmann::json;

/// Sets an environment variable while it lives.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_{name} { setenv(name, value, 1); }  // NOLINT(*-mt-unsafe)
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }  // NOLINT(*-mt-unsafe)

 private:
  const char* name_;
};

/// The line that loading blames, or 0.
std::int64_t blamed_line(Options& options, const std::string& text) {
  try {
    options.load(text);
  } catch (const ConfigFileError& error) {
    return error.line();
  }
  return 0;
}

class RandomOptions {
 public:
  explicit RandomOptions(unsigned seed) : random_{seed} {}

  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }

  Options next() {
    Options options;
    for (int calls = below(30); calls > 0; --calls) {
      const Options before = options;
      try {
        mutate(options);
      } catch (const MisconfigurationError&) {
        REQUIRE(options == before);
      }
    }
    return options;
  }

 private:
  bool flag() { return below(2) == 1; }
  template <class Enum>
  Enum one_of(std::size_t count) {
    return static_cast<Enum>(below(count));
  }

  std::string text() {
    const std::vector<std::string> pieces{"a",  " ",    "\"", "'",  "\\", "#", "\n",
                                          "\r", "\x01", "é",  "日", "😀", ")", "\xff"};
    std::string result;
    for (int n = below(5); n > 0; --n) result += pieces.at(below(pieces.size()));
    return result;
  }

  Json value() {
    switch (below(7)) {
      case 0:
        return flag();
      case 1:
        return below(5) - 2;
      case 2:
        return std::ldexp(below(1000) - 500.5, below(400) - 200);
      case 3:
        return Json::array({value(), value()});
      case 4:
        return Json::object({{text(), value()}});
      case 5:
        return nullptr;
      default:
        return text();
    }
  }

  TensorLocationSettings location() {
    const auto maybe = [&] { return flag() ? std::optional{flag()} : std::nullopt; };
    return {.min_elements_for_off_chip = below(9) - 1,
            .min_elements_for_replicated_tensor_sharding = below(9),
            .use_io_tiles_to_load = maybe(),
            .use_io_tiles_to_store = maybe(),
            .use_on_chip_storage = maybe(),
            .use_replicated_tensor_sharding = maybe()};
  }

  void mutate(Options& o) {
    const std::vector<std::string> keys{"syntheticDataMode", "enableStableNorm", "engineOptions", "log_dir", text()};
    const std::vector<std::function<void()>> calls{
        [&] { o.device_iterations(below(9)); },
        [&] { o.replication_factor(below(7)); },
        [&] { o.replication_factor(6).replication_factor(4); },
        [&] { o.input_replica_grouping(below(4), one_of<CommGroupType>(4)); },
        [&] { o.output_mode(one_of<OutputMode>(5), below(4)); },
        [&] { o.broadcast_buffers(flag()).auto_round_num_ipus(flag()).log_cycle_count(flag()); },
        [&] { o.random_seed(below(100) - 50).enable_synthetic_data(flag()).enable_stable_norm(flag()); },
        [&] {
          o.anchor_tensor(text(), text(), flag() ? std::optional{one_of<OutputMode>(5)} : std::nullopt, below(3));
        },
        [&] {
          o.execution_strategy(one_of<Execution>(4), flag() ? std::vector{text(), text()} : std::vector<std::string>{});
        },
        [&] { o.available_memory_proportion({{below(12), below(40) / 37.0}, {below(12), 1}}); },
        [&] { o.connection_type(one_of<ConnectionType>(3)).sync_pattern(one_of<SyncPattern>(3)); },
        [&] { o.use_offline_ipu_target(below(3)); },
        [&] { o.use_ipu_id(below(3)); },
        [&] { o.use_ipu_model(flag()); },
        [&] { o.log_dir(text()); },
        [&] { o.model_name(text()); },
        [&] { o.max_repeat_logs(flag() ? std::optional<fulmen::Count>{below(9)} : std::nullopt); },
        [&] { o.enable_executable_caching(flag() ? std::optional{text()} : std::nullopt); },
        [&] { o.enable_profiling(text()); },
        [&] {
          o.training.gradient_accumulation(below(5)).automatic_loss_scaling(flag()).convolution_dithering(flag());
        },
        [&] { o.training.accumulation_and_replication_reduction_type(one_of<ReductionType>(3)); },
        [&] { o.training.mean_accumulation_and_replication_reduction_strategy(one_of<MeanReductionStrategy>(3)); },
        [&] { o.precision.enable_stochastic_rounding(flag()).enable_floating_point_exceptions(flag()); },
        [&] { o.precision.partials_type(one_of<PartialsType>(2)); },
        [&] { o.distributed.configure_process_id(below(3), below(4)); },
        [&] { o.tensor_locations.num_io_tiles(below(200)); },
        [&] { o.tensor_locations.weight_location(location()); },
        [&] { o.tensor_locations.activation_location(location()); },
        [&] { o.tensor_locations.optimizer_location(location()).accumulator_location({}); },
        [&] { o.popart.set(keys.at(below(keys.size())), value()); }};
    calls.at(below(calls.size()))();
  }

  std::mt19937 random_;
};

}  // namespace

TEST_CASE("default options export PopTorch's defaults", "[ipu]") {
  Options options;
  CHECK_THROWS_WITH(options.to_dict(), ContainsSubstring("output_mode other than Default"));
  CHECK(options.training.to_dict() == Json::parse(R"({"gradient_accumulation": 1,
    "accumulation_and_replication_reduction_type": 1, "meanAccumulationAndReplicationReductionStrategy": 1})"));
  CHECK(options.to_config().empty());
  CHECK(options.output_mode(OutputMode::all).to_dict() == Json::parse(R"({
    "device_iterations": 1, "replication_factor": 1, "input_group_size": 1, "input_cgt": 1, "output_mode": 2,
    "output_return_period": 1, "broadcast_buffers": true, "anchored_tensors": {}, "auto_round_num_ipus": false,
    "execution_mode": 0, "available_memory_proportion": {}, "connection_type": 0, "sync_pattern": 0, "log_dir": ".",
    "max_repeat_logs": 4, "instrumentWithHardwareCycleCounter": false, "gradient_accumulation": 1,
    "accumulation_and_replication_reduction_type": 1, "meanAccumulationAndReplicationReductionStrategy": 1,
    "distributed_process_id": 0, "num_distributed_processes": 1, "rearrangeAnchorsOnHost": false})"));
}

TEST_CASE("each setter changes its own keys and no others", "[ipu]") {
  const auto [line, changes] = GENERATE(table<const char*, const char*>({
      {"deviceIterations(6)", R"({"device_iterations": 6})"},
      {"device_iterations = 1_000", R"({"device_iterations": 1000})"},
      {"replicationFactor(replication_factor=4).inputReplicaGrouping(2, poptorch.CommGroupType.Orthogonal)",
       R"({"replication_factor": 4, "input_group_size": 2, "input_cgt": 2})"},
      {"inputReplicaGrouping(5, poptorch.CommGroupType.NoGrouping)", "{}"},
      {"outputMode(poptorch.OutputMode.EveryN, 3)", R"({"output_mode": 1, "output_return_period": 3})"},
      {"anchorMode(poptorch.AnchorMode.Sum, 7)", R"({"output_mode": 3, "output_return_period": 7})"},
      {"outputMode(poptorch.OutputMode.Final)", R"({"output_mode": 0})"},
      {"broadcastBuffers(False)", R"({"broadcast_buffers": false})"},
      {"randomSeed(-42);", R"({"random_seed": -42})"},
      {"enableSyntheticData(True)", R"({"syntheticDataMode": 2})"},
      {"enableSyntheticData(False)", R"({"syntheticDataMode": 0})"},
      {"anchorTensor('g', 'Gradient___w')", R"({"anchored_tensors": {"g": ["Gradient___w", true, null, 1]}})"},
      {"enableStableNorm(True)", R"({"enableStableNorm": true})"},
      {"autoRoundNumIPUs()", R"({"auto_round_num_ipus": true})"},
      {"setExecutionStrategy(poptorch.ShardedExecution())", R"({"execution_mode": 1})"},
      {"setExecutionStrategy(poptorch.ParallelPhasedExecution('a', 'b'))",
       R"({"execution_mode": 2, "serial_phases_execution": false})"},
      {R"(setAvailableMemoryProportion({"IPU0": .35, 'IPU11': 1.,}))",
       R"({"available_memory_proportion": {"0": 0.35, "11": 1.0}})"},
      {"connectionType(poptorch.ConnectionType.OnDemand)", R"({"connection_type": 1})"},
      {"useOfflineIpuTarget()", R"({"ipu_version": 2, "connection_type": 2})"},
      {"useIpuId(3).useIpuModel(True)", R"({"ipu_id": 3, "use_model": true})"},
      {"syncPattern(poptorch.SyncPattern.ReplicaAndLadder)", R"({"sync_pattern": 2})"},
      {R"(logDir(r'C:\new').modelName("n#\xe9\u65e5\d"))", R"({"log_dir": "C:\\new", "model_name": "n#é日\\d"})"},
      {"maxRepeatLogs(None)", R"({"max_repeat_logs": 18446744073709551615})"},
      {"enableExecutableCaching('cache')", R"({"cachePath": "cache", "enableEngineCaching": true})"},
      {"enableExecutableCaching(None)", R"({"enableEngineCaching": false})"},
      {"enableProfiling()",
       R"({"engineOptions": {"autoReport.directory": ".", "autoReport.all": "true", "debug.allowOutOfMemory": "true"}})"},
      {"logCycleCount(True)", R"({"instrumentWithHardwareCycleCounter": true})"},
      {"Training.gradientAccumulation(3).setAutomaticLossScaling(True)",
       R"({"gradient_accumulation": 3, "automaticLossScalingSettings.enabled": true})"},
      {"Training.gradient_accumulation = 5", R"({"gradient_accumulation": 5})"},
      {"Training.accumulationAndReplicationReductionType(poptorch.ReductionType.Sum)",
       R"({"accumulation_and_replication_reduction_type": 0})"},
      {"Training.setMeanAccumulationAndReplicationReductionStrategy(poptorch.MeanReductionStrategy.Running)",
       R"({"meanAccumulationAndReplicationReductionStrategy": 0})"},
      {"Precision.setPartialsType(torch.half)",
       R"({"partialsTypeMatMuls": "half", "convolutionOptions": {"partialsType": "half"}})"},
      {"Precision.setPartialsType(torch.float)\nTraining.setConvolutionDithering(True)",
       R"({"partialsTypeMatMuls": "float", "convolutionOptions": {"enableConvDithering": "true"}})"},
      {"Precision.enableStochasticRounding(True).enableFloatingPointExceptions(True)",
       R"({"enableStochasticRounding": true, "enableFloatingPointChecks": true})"},
      {"Distributed.configureProcessId(1, 4)", R"({"distributed_process_id": 1, "num_distributed_processes": 4})"},
      {"Distributed.configureProcessId(1, 4).disable()", "{}"},
      {"TensorLocations.numIOTiles(32)", R"({"numIOTiles": 32})"},
      {"TensorLocations.setOptimizerLocation(poptorch.TensorLocationSettings().useOnChipStorage(False)"
       ".useReplicatedTensorSharding().minElementsForOffChip(8))",
       R"({"location_optimizer": {"onChip": 0, "useReplicatedTensorSharding": 1, "minElementsForOffChip": 8}})"},
      {"showCompilationProgressBar(False).relaxOptimizerAttributesChecks()", "{}"},
      {"_Popart.set('any', [(1), (2, 'b'), -1e-3])", R"({"any": [1, [2, "b"], -0.001]})"},
  }));
  CAPTURE(line);
  Options options;
  Json expected = options.output_mode(OutputMode::all).to_dict();
  expected.update(Json::parse(changes));
  CHECK(options.load(line).to_dict().dump() == expected.dump());
}

TEST_CASE("a bad line is named with its cause and applies nothing", "[ipu]") {
  const auto [line, cause] = GENERATE(table<const char*, const char*>({
      {"_Popart.setPatterns({'InPlace': False}, 2)", "_Popart.setPatterns is not supported: it chooses PopART's"},
      {"_Popart.setEngineOptions({'a': 'b'})", "_Popart.setEngineOptions is not supported: it goes to Poplar's"},
      {"updatableNamedBuffers(['a'])", "updatableNamedBuffers is not supported: it serves"},
      {"Jit.traceModel(True)", "Jit.traceModel is not supported: it chooses"},
      {"deviceIterations(0)", "device_iterations must be at least 1, got 0"},
      {"deviceIterations(2.5)", "must be a whole number, got 2.5"},
      {"deviceIterations(18446744073709551615)", "must be a whole number"},
      {"deviceIterations(99999999999999999999)", "fits in 64 bits"},
      {"deviceIterations(2 * 3)", "expected ',' or ')', found '* 3)'"},
      {"deviceIterations(2", "must fit on one line"},
      {"deviceIterations()", "needs its argument device_iterations"},
      {"deviceIterations(1,000)", "a decimal number"},
      {"deviceIterations(1, 2)", "do not match deviceIterations(device_iterations)"},
      {"deviceIterations(1, device_iterations=2)", "do not match"},
      {"deviceIterations", "must be a call"},
      {"deviceIterations = 4", "cannot be assigned"},
      {"options.deviceIterations(4)", "Write deviceIterations."},
      {"gradient_accumulation(4)", "Write Training.gradientAccumulation."},
      {"Training.gradientAccumulation(2).deviceIterations(2)", "no setter Training.deviceIterations"},
      {"logDir(str(4))", "must be a string in quotes, got str()"},
      {"logDir('runs)", "no closing quote"},
      {"logDir('caf\xe9')", "not UTF-8"},
      {R"(logDir('C:\Users'))", "In a path, write /"},
      {"broadcastBuffers(false)", "must be True or False, got false"},
      {"replicationFactor(-1)", "replication_factor must be at least 1, got -1"},
      {"inputReplicaGrouping(2, poptorch.CommGroupType.Consecutive)", "must divide replication_factor (1), got 2"},
      {"inputReplicaGrouping(1, poptorch.CommGroupType.All)", "got All"},
      {"outputMode(poptorch.OutputMode.EveryN)", "needs a period"},
      {"outputMode(poptorch.OutputMode.Last)", "<Final | EveryN | All | Sum | Default>"},
      {"setAvailableMemoryProportion({'0': 0.3})", "such as {\"IPU0\": 0.35}"},
      {"setAvailableMemoryProportion({'IPU0': 35})", "from 0 to 1, got 35"},
      {"setExecutionStrategy(poptorch.SerialPhasedExecution())", "each phase's block"},
      {"setExecutionStrategy(poptorch.PipelinedExecution(poptorch.AutoStage.AutoIncrement))",
       "AutoStage and Stage are not supported"},
      {"useIpuId(1).useOfflineIpuTarget()", "excludes use_ipu_id"},
      {"useOfflineIpuTarget().useIpuModel(True)", "excludes use_ipu_id and use_ipu_model"},
      {"useOfflineIpuTarget(3)", "1, 2 or 21, got 3"},
      {"Training.accumulationAndReplicationReductionType(poptorch.ReductionType.NoReduction)", "Mean or Sum"},
      {"Precision.setPartialsType(torch.double)", "torch.float or torch.half"},
      {"Distributed.configureProcessId(2, 2)", "got 2 of 2"},
      {"TensorLocations.numIOTiles(33)", "even and from 32 to 192"},
      {"_Popart.set('device_iterations', 0)", "Use its own setter"},
      {"\x1b[2J", "\\x1b[2J"},
  }));
  Options options;
  const std::string text = std::string{"# header\r\n\r\nlogDir('kept back')\r\n"} + line + "\r\n";
  CHECK_THROWS_WITH(options.load(text, "a.conf"), ContainsSubstring("a.conf:4: ") && ContainsSubstring(cause));
  CHECK(options == Options{});
}

TEST_CASE("frozen options refuse setters, and clones do not", "[ipu]") {
  Options options;
  options.device_iterations(2).freeze();
  CHECK_THROWS_WITH(options.device_iterations(3), ContainsSubstring("frozen"));
  CHECK_THROWS_AS(options.training.gradient_accumulation(2), MisconfigurationError);
  CHECK_THROWS_AS(options.precision.enable_stochastic_rounding(true), MisconfigurationError);
  CHECK_THROWS_AS(options.distributed.disable(), MisconfigurationError);
  CHECK_THROWS_AS(options.tensor_locations.num_io_tiles(32), MisconfigurationError);
  CHECK_THROWS_AS(options.popart.set("a", 1), MisconfigurationError);
  CHECK_THROWS_AS(options.load("logDir('x')"), MisconfigurationError);
  CHECK(Options{options}.frozen());

  Options clone = options.clone();
  CHECK(clone == options);
  clone.training.gradient_accumulation(4);
  CHECK(clone != options);
  CHECK(options.training.gradient_accumulation() == 1);
}

TEST_CASE("obsolete precision setters only warn", "[ipu]") {
  const support::Warnings warnings;
  Options options;
  options.load(
      "Precision.runningStatisticsAlwaysFloat(True)"
      ".halfFloatCasting(poptorch.HalfFloatCastingBehavior.HalfUpcastToFloat)");
  CHECK(options == Options{});
  CHECK(support::Warnings::messages().size() == 2);
}

TEST_CASE("new options read the environment as PopTorch's do", "[ipu]") {
  const Variable rank{"OMPI_COMM_WORLD_RANK", "2"};
  const Variable size{"OMPI_COMM_WORLD_SIZE", "3"};
  const Variable cache{"POPTORCH_CACHE_DIR", "my cache"};
  const Variable defaults{"POPTORCH_DEFAULT_OPTIONS", R"({"replicationFactor": 2, "Training.gradientAccumulation": 5,
    "inputReplicaGrouping": [2, "CommGroupType.Orthogonal"], "outputMode": "OutputMode.All"})"};
  const Options options;
  CHECK(options.distributed.process_id() == 2);
  CHECK(options.distributed.num_processes() == 3);
  CHECK(options.to_dict().at("cachePath") == "my cache");
  CHECK(options.training.gradient_accumulation() == 5);
  CHECK(options.input_group_type() == CommGroupType::orthogonal);

  const Variable broken{"POPTORCH_DEFAULT_OPTIONS",
                        GENERATE("{", "[1]", R"({"x": 1})", R"({"logDir": [[[[[[[[[[1]]]]]]]]]]})")};
  CHECK_THROWS_WITH(Options{}, ContainsSubstring("POPTORCH_DEFAULT_OPTIONS"));
  const Variable word{"OMPI_COMM_WORLD_RANK", "two"};
  CHECK_THROWS_WITH(Options{}, ContainsSubstring("OMPI_COMM_WORLD_RANK must hold a whole number, got 'two'"));
}

TEST_CASE("config files stack, and survive Windows", "[ipu]") {
  const support::TempDir folder;
  std::ofstream{folder / "a.conf", std::ios::binary}
      << "\xef\xbb\xbf# evening run, caf\xe9\r\n  deviceIterations ( 6 ) .replicationFactor(2)\t\r\n\r"
         "Training.gradientAccumulation(3)   # 36 micro-batches per call\n"
         "outputMode(poptorch.OutputMode.EveryN, 3)\nsetAvailableMemoryProportion({\"IPU0\": 0.35})\r\n"
         "broadcastBuffers(False)";
  std::ofstream{folder / "b.conf"} << "deviceIterations(9)\n";
  // [options]
  Options options;
  options.device_iterations(6).replication_factor(2).output_mode(OutputMode::every_n, 3);
  options.available_memory_proportion({{0, 0.35}}).broadcast_buffers(false);
  options.training.gradient_accumulation(3);
  // [/options]
  CHECK(Options{}.load_from_file(folder / "a.conf") == options);
  CHECK(Options{}.load_from_file(folder / "a.conf").load_from_file(folder / "b.conf") ==
        options.clone().device_iterations(9));
  CHECK(
      options.to_config() ==
      "deviceIterations(6)\nreplicationFactor(2)\noutputMode(poptorch.OutputMode.EveryN, 3)\nbroadcastBuffers(False)\n"
      "setAvailableMemoryProportion({\"IPU0\": 0.35})\nTraining.gradientAccumulation(3)\n");

  options.save_to_file(folder / "b.conf");
  CHECK(Options{}.load_from_file(folder / "b.conf") == options);
  CHECK_THROWS_AS(options.load_from_file(folder / "missing.conf"), fulmen::IoError);
  CHECK_THROWS_WITH(options.load_from_file(folder.path()), ContainsSubstring("a folder"));
  options.save_to_file(folder / "missing" / "c.conf");
  CHECK_THROWS_AS(options.save_to_file(folder / "missing" / "c.conf" / "d.conf"), fulmen::IoError);
}

TEST_CASE("config files have limits of 64 KiB and 8 brackets", "[ipu]") {
  Options options;
  const auto nested = [](std::size_t depth) {
    return "_Popart.set('a', " + std::string(depth - 1, '[') + std::string(depth - 1, ']') + ")";
  };
  CHECK(blamed_line(options, nested(8)) == 0);
  CHECK(Options{}.load(options.to_config()) == options);
  CHECK_THROWS_WITH(options.load(nested(9)), ContainsSubstring("nest only 8 deep"));
  CHECK_THROWS_WITH(options.load("logDir" + std::string(30000, '(')), ContainsSubstring("nest only 8 deep"));
  CHECK_THROWS_AS(options.popart.set("a", Json::parse("[[[[[[[[]]]]]]]]")), MisconfigurationError);
  CHECK_THROWS_AS(options.popart.set("a", std::numeric_limits<double>::infinity()), MisconfigurationError);

  const support::TempDir folder;
  CHECK(blamed_line(options, std::string(65536, '\n')) == 0);
  std::ofstream{folder / "large.conf"} << std::string(70000, '\n');
  CHECK_THROWS_WITH(options.load_from_file(folder / "large.conf"), ContainsSubstring(":65537: a config file may hold"));
}

TEST_CASE("property: written options read back equal", "[ipu]") {
  RandomOptions source{1};
  for (int round = 0; round < 300; ++round) {
    const Options options = source.next();
    const std::string text = options.to_config();
    CAPTURE(round, text);
    REQUIRE(Options{}.load(text) == options);
  }
}

TEST_CASE("property: damage is blamed on its line and changes nothing", "[ipu]") {
  RandomOptions source{2};
  for (int round = 0; round < 300; ++round) {
    std::string text = "\n# comment\nlogDir('x')\n" + source.next().to_config();
    const auto at = 11 + static_cast<std::size_t>(source.below(text.size() - 11));
    const std::int64_t line = 1 + std::count(text.begin(), text.begin() + static_cast<std::ptrdiff_t>(at), '\n');
    CAPTURE(round, text, at);

    // Every line ends in a bracket, without which it must fail.
    Options options;
    REQUIRE(blamed_line(options, std::string{text}.erase(text.find('\n', at) - 1, 1)) == line);
    REQUIRE(options == Options{});

    // Any byte anywhere: either the result is valid or this line, or one that depends on it, is blamed.
    text[at] = static_cast<char>(source.below(256));
    const std::int64_t blamed = blamed_line(options, text);
    REQUIRE((blamed == 0 || blamed >= line));
    REQUIRE(options == (blamed == 0 ? Options{}.load(options.to_config()) : Options{}));
  }
}

}  // namespace options_test
