#include "support/pch.hpp"

#include <chrono>
#include <csignal>
#include <limits>
#include <thread>

#include <sys/prctl.h>
#include <sys/resource.h>

#include <fulmen/formats/torch/torch_writer.hpp>
#include <fulmen/weights.hpp>

#include "support/file_size_limit.hpp"
#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace file_test {

namespace {

namespace fs = std::filesystem;
using support::identical;
using support::names_in;
using support::read_bytes;
using support::write_bytes;
using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;
using fulmen::IoError;
using fulmen::read_checkpoint;
using fulmen::read_weights;
using fulmen::State;
using fulmen::Weights;
using fulmen::write_checkpoint;
using support::FileSizeLimit;

auto mentions(const std::string& text) { return Catch::Matchers::MessageMatches(ContainsSubstring(text)); }

State round_trip(const State& value) {
  const support::TempDir dir;
  write_checkpoint(dir / "new/folders/a.ckpt", State{{"value", value}});
  return read_checkpoint(dir / "new/folders/a.ckpt").at("value");
}

State at_step(int step, int epoch = 0, std::int64_t size = 4) {
  return {{"epoch", epoch}, {"global_step", step}, {"weight", torch::full({size}, step, torch::kFloat)}};
}

State nested(int depth) { return depth == 0 ? State{} : State(State::List(1, nested(depth - 1))); }

/// An archive with right checksums around any pickle, with one storage of 6 floats.
void write_archive(const fs::path& path, const std::string& pickle) {
  fs::remove(path);
  caffe2::serialize::PyTorchStreamWriter zip{path.string()};
  const std::array<float, 6> data{};
  zip.writeRecord("data.pkl", pickle.data(), pickle.size());
  zip.writeRecord("data/0", data.data(), sizeof(data));
}

/// Cuts the bytes short, flips a bit, or overwrites a few with random or extreme values.
std::string corrupt(std::string bytes, std::mt19937& random) {
  const std::size_t at = random() % bytes.size();
  const auto how = random() % 4;
  if (how == 0) return bytes.substr(0, at);
  if (how == 1) bytes[at] = static_cast<char>(bytes[at] ^ (1 << (random() % 8)));
  const std::size_t end = how == 1 ? at : std::min(bytes.size(), at + 1 + random() % 8);
  for (std::size_t i = at; i < end; ++i) bytes[i] = static_cast<char>(how == 2 ? random() : 0xff);
  return bytes;
}

/// Gives `check` what `read` made of each corrupted copy, unless it was refused. Returns how many were.
int count_refusals(const std::string& bytes, int trials, auto read, auto check) {
  std::mt19937 random{20240229};
  int refusals = 0;
  for (int trial = 0; trial < trials; ++trial) {
    CAPTURE(trial);
    try {
      check(read(corrupt(bytes, random)));
    } catch (const IoError& error) {
      REQUIRE_THAT(error.what(), !ContainsSubstring("alloc"));
      ++refusals;
    }
  }
  return refusals;
}

TEST_CASE("A checkpoint keeps every value to the bit", "[checkpoint]") {
  using Doubles = std::numeric_limits<double>;
  using Integers = std::numeric_limits<std::int64_t>;
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  const State value{
      {"numbers", std::vector{0.1, -0.0, Doubles::quiet_NaN(), -Doubles::infinity(), Doubles::denorm_min()}},
      {"integers", std::vector<std::int64_t>{0, -1, 255, 256, 1LL << 31, Integers::min(), Integers::max()}},
      {"strings", std::vector{""s, "é\r\n€😀"s, every_byte, "\xed\xa0\x80"s, "\xc0\x80"s, "cut \xe2\x82"s}},
      {every_byte, State::List{true, false, State{}, State::List{}, State::Dict{}}},
  };
  CHECK(identical(round_trip(value), value));
  CHECK(identical(round_trip(nested(63)), nested(63)));
  CHECK_THROWS_MATCHES(round_trip(nested(64)), IoError, mentions("limit of 64"));
}

TEST_CASE("A checkpoint keeps tensors of every layout", "[checkpoint]") {
  const auto base = torch::arange(24.0).reshape({2, 3, 4});
  const auto sparse = torch::sparse_coo_tensor(torch::tensor({{2, 0, 2}}), torch::rand({3, 2}), {4, 2});
  const std::vector tensors{base,
                            base.permute({2, 0, 1}),
                            base[1],
                            base[0],
                            base.slice(2, 1, 4, 2),
                            base[1][2][3],
                            base[0][0].expand({5, 4}),
                            base.view(torch::kInt),
                            torch::empty({0, 3}),
                            sparse,
                            torch::randn({3}, torch::kComplexFloat).conj(),
                            torch::ones({2}).requires_grad_(),
                            base};
  const auto loaded = round_trip(tensors).as<std::vector<at::Tensor>>();
  CHECK(identical(State(loaded), State(tensors)));
  CHECK(loaded[1].strides() == tensors[1].strides());
  CHECK(loaded.front().data_ptr() == loaded.back().data_ptr());

  const auto slice = round_trip(torch::zeros({1000, 1000})[7]).as<at::Tensor>();
  CHECK(slice.storage().nbytes() == 1000 * sizeof(float));
  CHECK_THROWS_MATCHES(round_trip(torch::empty({2}, torch::kMeta)), IoError, mentions("hold data"));
}

TEST_CASE("A newer format version is refused by name", "[checkpoint]") {
  const support::TempDir dir;
  write_checkpoint(dir / "a.ckpt", at_step(1));
  CHECK(read_checkpoint(dir / "a.ckpt").at("fulmen_format_version").as<int>() == 3);
  fulmen::detail::write_torch_files({dir / "a.ckpt"}, State{{"fulmen_format_version", 4}});
  CHECK_THROWS_MATCHES(read_checkpoint(dir / "a.ckpt"), IoError, mentions("format version 4"));
  CHECK_THROWS_MATCHES(read_weights(dir / "a.ckpt"), IoError, mentions("format version 4"));
}

TEST_CASE("Weights are found inside a training script's dictionary", "[checkpoint]") {
  const support::TempDir dir;
  const State weights{{"head.bias", torch::ones(2)}};
  const std::string key = GENERATE("model_state_dict", "model");
  fulmen::detail::write_torch_files({dir / "a.pt"}, State{{"epoch", 3}, {key, weights}, {"loss", torch::zeros(1)}});
  CHECK(read_weights(dir / "a.pt").keys() == std::vector{"head.bias"s});
}

TEST_CASE("Paths that cannot be used are errors that name them", "[checkpoint]") {
  const support::TempDir dir;
  write_bytes(dir / "text", "not a checkpoint");
  CHECK_THROWS_MATCHES(read_checkpoint(dir / "absent"), IoError, mentions("absent: cannot open it: No such file"));
  CHECK_THROWS_MATCHES(read_checkpoint(dir.path()), IoError, mentions("not a regular file"));
  CHECK_THROWS_MATCHES(read_checkpoint(dir / "text"), IoError, mentions("nor one that torch.save has written"));
  CHECK_THROWS_MATCHES(read_weights(dir / "text"), IoError, mentions("neither a safetensors file"));
  CHECK_THROWS_MATCHES(write_checkpoint(dir / "text/a.ckpt", at_step(1)), IoError, mentions("create its folder"));
  CHECK_THROWS_MATCHES(write_checkpoint(dir.path(), at_step(1)), IoError, mentions("regular file"));
  CHECK_THROWS_MATCHES(fulmen::latest_checkpoint(dir / "text"), IoError, mentions("cannot list"));
  CHECK(names_in(dir.path()) == std::set{"text"s});
}

TEST_CASE("A save that runs out of room leaves the earlier file and nothing else", "[checkpoint]") {
  const support::TempDir dir;
  const std::string name = GENERATE("a.ckpt", "a.pt", "a.safetensors");
  const auto save = [&](int step) {
    if (name == "a.ckpt") write_checkpoint(dir / name, at_step(step, 0, 1000));
    if (name != "a.ckpt") fulmen::save_weights(Weights{{"w", torch::full({1000}, step)}}, dir / name);
  };
  save(1);
  fs::permissions(dir / name, fs::perms::owner_read | fs::perms::owner_write);
  const std::string before = read_bytes(dir / name);
  for (const std::size_t room : {std::size_t{0}, std::size_t{100}, before.size() / 2, before.size() - 1}) {
    const auto save_in_that_room = [&] {
      const FileSizeLimit limit{room};
      save(2);
    };
    CHECK_THROWS_MATCHES(save_in_that_room(), IoError, mentions("cannot write it: File too large"));
    CHECK(read_bytes(dir / name) == before);
    CHECK(names_in(dir.path()) == std::set{name});
  }
  save(2);
  CHECK(read_bytes(dir / name) != before);
  CHECK(fs::status(dir / name).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("A kill during saving leaves the whole old checkpoint or the whole new one", "[checkpoint]") {
  const support::TempDir dir;
  const fs::path path = dir / "last.ckpt";
  const std::array states{at_step(1, 0, 100'000), at_step(2, 0, 100'000)};
  write_checkpoint(path, states[0]);

  // The child saves for ever. It dies at a chosen byte of its first save, or at whatever it is doing after a delay.
  const auto step_after_kill = [&](rlim_t at_byte, std::optional<std::chrono::microseconds> delay) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      alarm(30);
      prctl(PR_SET_DUMPABLE, 0);
      const FileSizeLimit limit{at_byte, SIG_DFL};  // TSan would run a handler late
      try {
        for (std::size_t i = 1;; ++i) write_checkpoint(path, states.at(i % 2));
      } catch (...) {
        _exit(1);
      }
    }
    if (delay) {
      std::this_thread::sleep_for(*delay);
      kill(child, SIGKILL);
    }
    int status = 0;
    waitpid(child, &status, 0);
    REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == (delay ? SIGKILL : SIGXFSZ)));
    const State loaded = read_checkpoint(path);
    const int step = loaded.at("global_step").as<int>();
    CHECK(identical(loaded.at("weight"), states.at(step - 1).at("weight")));
    return step;
  };
  const rlim_t size = fs::file_size(path);
  for (const rlim_t byte : {rlim_t{0}, rlim_t{200}, size / 2, size - 1}) CHECK(step_after_kill(byte, {}) == 1);
  CHECK(names_in(dir.path()).size() == 5);
  for (int i = 1; i <= 10; ++i) step_after_kill(2 * size, std::chrono::microseconds{1700 * i});

  const support::Warnings warnings;
  CHECK(fulmen::latest_checkpoint(dir.path()) == path);
  CHECK(support::Warnings::messages().empty());
}

TEST_CASE("The latest checkpoint is the whole one that is furthest on", "[checkpoint]") {
  const support::TempDir dir;
  const support::Warnings warnings;
  CHECK_FALSE(fulmen::latest_checkpoint(dir / "absent"));
  CHECK_FALSE(fulmen::latest_checkpoint(dir.path()));

  write_checkpoint(dir / "b.ckpt", at_step(10, 1));
  write_checkpoint(dir / "c.ckpt", at_step(10, 0));
  write_checkpoint(dir / "d.ckpt", at_step(9, 5));
  write_checkpoint(dir / "e.partial", at_step(99));
  CHECK(fulmen::latest_checkpoint(dir.path()) == dir / "b.ckpt");

  write_checkpoint(dir / "a.ckpt", at_step(10, 1));
  fs::last_write_time(dir / "a.ckpt", fs::last_write_time(dir / "b.ckpt") + std::chrono::hours{1});
  write_checkpoint(dir / "cut.ckpt", at_step(99));
  fs::resize_file(dir / "cut.ckpt", fs::file_size(dir / "cut.ckpt") - 1);
  CHECK(fulmen::latest_checkpoint(dir.path()) == dir / "a.ckpt");
  REQUIRE(support::Warnings::messages().size() == 1);
  CHECK_THAT(support::Warnings::messages()[0], ContainsSubstring("cut.ckpt: the file is damaged"));
}

TEST_CASE("A corrupted checkpoint loads as it was saved or not at all", "[checkpoint]") {
  const support::TempDir dir;
  const fs::path path = dir / "a.ckpt";
  const auto weight = torch::linspace(1, 2, 60);
  write_checkpoint(path, State{{"step", 7}, {"state_dict", State{{"a", weight}, {"b", torch::arange(9)}}}});
  const State saved = read_checkpoint(path);
  const std::string bytes = read_bytes(path);
  const auto read = [&](const std::string& corrupted) {
    write_bytes(path, corrupted);
    return read_checkpoint(path);
  };
  CHECK(count_refusals(bytes, 2000, read, [&](const State& loaded) { REQUIRE(identical(loaded, saved)); }) > 500);

  const std::size_t data = bytes.find(std::string_view{static_cast<const char*>(weight.data_ptr()), weight.nbytes()});
  for (std::size_t i = 0; i < weight.nbytes(); ++i) {
    std::string flipped = bytes;
    flipped.at(data + i) ^= 1;
    REQUIRE_THROWS_MATCHES(read(flipped), IoError, mentions("'data/0' fails its checksum"));
  }
}

TEST_CASE("Corrupted weights never yield more data than the file holds", "[checkpoint]") {
  const support::TempDir dir;
  const auto weight = torch::arange(6.0).reshape({2, 3});
  const auto fits_in = [](std::size_t size) {
    return [size](const Weights& weights) {
      for (const auto& entry : weights) {
        REQUIRE(entry.value().storage().nbytes() <= size);
        if (entry.value().numel() < 1000) std::ignore = entry.value().clone();
      }
    };
  };

  SECTION("safetensors, which has no checksum") {
    const fs::path path = dir / "a.safetensors";
    fulmen::save_weights(Weights{{"a", weight}, {"b", torch::arange(3)}, {"c", torch::empty({0})}}, path);
    const std::string bytes = read_bytes(path);
    const auto read = [&](const std::string& corrupted) {
      write_bytes(path, corrupted);
      return read_weights(path);
    };
    CHECK(count_refusals(bytes, 2000, read, fits_in(24)) > 1000);
    for (std::size_t size = 0; size < bytes.size(); ++size) REQUIRE_THROWS_AS(read(bytes.substr(0, size)), IoError);
  }
  SECTION("a pickle that was corrupted before its checksum was taken") {
    const State state{{"a", weight}, {"b", weight.t()}, {"\xff", State::List{1, 0.5, true}}};
    const auto read = [&](const std::string& corrupted) {
      write_archive(dir / "a.pt", corrupted);
      return read_weights(dir / "a.pt");
    };
    const std::string pickle = fulmen::detail::Pickler{state}.bytes();
    REQUIRE(read(pickle).size() == 2);
    CHECK(count_refusals(pickle, 2000, read, fits_in(24)) > 1000);
  }
}

TEST_CASE("Files beyond the stated limits are refused", "[checkpoint]") {
  const support::TempDir dir;
  const auto read_pickle = [&](const std::string& pickle) {
    write_archive(dir / "a.ckpt", pickle);
    return read_checkpoint(dir / "a.ckpt");
  };
  const auto read_header = [&](const std::string& header, std::uint64_t size) {
    write_bytes(dir / "a", std::string{reinterpret_cast<const char*>(&size), 8} + header);
    fs::resize_file(dir / "a", 8 + size);
    return read_weights(dir / "a");
  };
  CHECK_THROWS_MATCHES(read_pickle("]q\0h\0a."s), IoError, mentions("limit of 64"));  // a list that holds itself
  CHECK_THROWS_MATCHES(read_pickle("N" + std::string(100'000, '\x85') + "."), IoError, mentions("limit of 64"));
  std::string doubling = "X\0\0\1\0"s + std::string(0x10000, 'x');
  for (int i = 0; i < 40; ++i) doubling += "q\0h\0\x86"s;  // a pair of what came before
  CHECK_THROWS_MATCHES(read_pickle(doubling + "."), IoError, mentions("expands beyond the limits"));

  CHECK_THROWS_MATCHES(read_header("{", 100'000'001), IoError, mentions("limit of 100 MB"));
  CHECK_THROWS_MATCHES(read_header("{\"a\":" + std::string(100, '['), 105), IoError, mentions("limit of 64"));
  const std::string huge = R"({"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}})";
  CHECK_THROWS_MATCHES(read_header(huge, huge.size()), IoError, mentions("shorter than its headers say"));
}

torch::nn::Sequential small_network(std::int64_t outputs = 2) {
  return torch::nn::Sequential{torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3), torch::nn::Linear(3, outputs)};
}

TEST_CASE("Weights that do not fit are named, and change nothing", "[checkpoint]") {
  auto model = small_network();
  const auto before = fulmen::detail::to_state(fulmen::state_dict(*model->clone()));
  Weights weights = fulmen::state_dict(*small_network(5));
  weights.erase("1.running_var");
  weights.insert("extra", torch::ones({1}));

  CHECK_THROWS_WITH(fulmen::load_state_dict(*model, weights),
                    ContainsSubstring("'1.running_var' is missing") && ContainsSubstring("'extra' is unexpected") &&
                        ContainsSubstring("'2.weight' has shape [5, 3], the model's [2, 3]"));
  CHECK(identical(fulmen::detail::to_state(fulmen::state_dict(*model)), before));

  Weights without_data = weights;
  without_data["1.running_mean"] = torch::empty({3}, torch::kMeta);
  CHECK_THROWS_WITH(fulmen::load_state_dict(*model, without_data, {.strict = false}), ContainsSubstring("hold data"));
  CHECK(identical(fulmen::detail::to_state(fulmen::state_dict(*model)), before));

  const auto left_out = fulmen::load_state_dict(*model, weights, {.strict = false});
  CHECK(left_out.missing_keys == std::vector{"1.running_var"s});
  CHECK(left_out.unexpected_keys == std::vector{"extra"s});
  CHECK(left_out.mismatched_keys == std::vector{"2.weight"s, "2.bias"s});
  CHECK(identical(fulmen::state_dict(*model)["0.weight"], weights["0.weight"]));
  CHECK(identical(fulmen::state_dict(*model)["2.weight"], before.at("2.weight").as<at::Tensor>()));
}

TEST_CASE("A tied tensor has both names and needs one", "[checkpoint]") {
  struct Tied : torch::nn::Module {
    torch::nn::Embedding embed = register_module("embed", torch::nn::Embedding(4, 2));
    torch::Tensor head = register_parameter("head", embed->weight);
  };
  Tied model;
  CHECK(fulmen::state_dict(model).keys() == std::vector{"head"s, "embed.weight"s});
  CHECK(fulmen::load_state_dict(model, {{"head", torch::full({4, 2}, 0.5, torch::kDouble)}}).empty());
  CHECK(identical(model.embed->weight, torch::full({4, 2}, 0.5F)));
  CHECK(model.embed->weight.requires_grad());
}

}  // namespace

}  // namespace file_test
